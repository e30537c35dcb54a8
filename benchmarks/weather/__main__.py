"""Gates good and worse builds in bad weather, and one noisy build again and again.

    python -m benchmarks.weather days [--gates 2226] [--only TEXT]
    python -m benchmarks.weather attempts [--builds 25]

It exits with 1 if a goal is missed, and names each gate that went wrong on stderr.
"""

import argparse
import asyncio
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import get_args

from benchmarks.verdicts.apps import Damage
from benchmarks.weather.attempts import MORE_ATTEMPTS, try_again
from benchmarks.weather.days import WEATHERS, Trial, Weather, try_day
from benchmarks.weather.service import Service, in_flight, open_service


async def run_days(service: Service, weathers: Sequence[Weather], each: int, seed: int) -> list[Trial]:
    """Gate `each` builds in each weather, of which every other one is worse."""
    return await in_flight(
        try_day(service, weather, f"{seed} {weather.name} {number}", worse=number % 2 == 0)
        for number in range(each)
        for weather in weathers
    )


def missed_goals(trials: Sequence[Trial]) -> Iterator[str]:
    for trial in trials:
        day, where = trial.day, f"{trial.seed} ({trial.day.rows} rows)"
        if trial.false_pass:
            yield f"A worse build was allowed: {where}. {' '.join(trial.gated.evaluation.notes)}"
        if trial.weather.calm and trial.extra_calls > max(10, day.rows / 5):
            yield f"Checking main cost {trial.extra_calls} calls: {where}."
    good = [trial for trial in trials if trial.weather.short_outage and not trial.day.worse]
    if (passed := sum(trial.gated.verdict == "pass" for trial in good)) < 0.99 * len(good):
        yield f"Only {passed} of {len(good)} good builds passed while main was down for under 5 s."


def _print_days(trials: Sequence[Trial]) -> None:
    print("| Weather | Worse builds allowed | Good builds blocked | Extra calls to main per row | At most |")
    print(f"{'|---' * 5}|")
    groups = {weather.name: [t for t in trials if t.weather is weather] for weather in WEATHERS}
    for name, group in (groups | {"All bad weather": [t for t in trials if not t.weather.calm]}).items():
        if group:
            good, extra = [t for t in group if not t.day.worse], [t.extra_calls / t.day.rows for t in group]
            print(
                f"| {name} | {sum(t.false_pass for t in group)} of {len(group) - len(good)} "
                f"| {sum(not t.gated.allowed for t in good)} of {len(good)} "
                f"| {fmean(extra):.2f} | {max(extra):.2f} |"
            )


async def _days(service: Service, args: argparse.Namespace) -> list[str]:
    weathers = [weather for weather in WEATHERS if args.only in weather.name]
    trials = await run_days(service, weathers, args.gates // len(weathers), args.seed)
    _print_days(trials)
    return list(missed_goals(trials))


async def _attempts(service: Service, args: argparse.Namespace) -> list[str]:
    print(
        "| Drop | Main's commit | First gate failed | Lifted by 10 more | Fixed after 11 fails, passed "
        f"| Fixed after 1 fail, passed |\n{'|---' * 6}|"
    )
    lifted = fails = 0
    for damage, reuse in product(get_args(Damage), (True, False)):
        stories = await in_flight(
            try_again(service, damage, reuse, more, f"{args.seed} {damage} {reuse} {more} {number}")
            for more in (MORE_ATTEMPTS, 0)
            for number in range(args.builds)
        )
        long, short = stories[: args.builds], stories[args.builds :]
        shares = [
            [story.failed for story in stories],
            [story.lifted for story in long if story.failed],
            *(
                [s.passed_once_fixed for s in each if s.passed_once_fixed is not None]
                for each in (long, short)
            ),
        ]
        lifted, fails = lifted + sum(shares[1]), fails + len(shares[1])
        drop = "Rows broken" if damage == "break" else "All rows weaker"
        figures = " | ".join(f"{sum(share)} of {len(share)}" for share in shares)
        print(f"| {drop} | {'given' if reuse else 'not given'} | {figures} |", flush=True)
    return [f"{lifted} of {fails} fails were lifted."] if lifted > 0.1 * fails else []


async def _run(args: argparse.Namespace) -> list[str]:
    async with open_service() as service:
        return await (_days if args.part == "days" else _attempts)(service, args)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.weather", description=__doc__)
    parser.add_argument("part", choices=("days", "attempts"))
    parser.add_argument("--gates", type=int, default=2226, help="in all, for `days`")
    parser.add_argument("--only", default="", help="the weathers whose names hold this text")
    parser.add_argument("--builds", type=int, default=25, help="for each line of `attempts`")
    parser.add_argument("--seed", type=int, default=1)
    missed = asyncio.run(_run(parser.parse_args()))
    print(*missed, sep="\n", file=sys.stderr)
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())

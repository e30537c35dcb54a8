"""Follows, cancels and reads jobs through a backend.

Progress goes to stderr: as live bars on a terminal, and as plain lines in a log.
"""

import asyncio
import os
import signal
import sys
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import aclosing, contextmanager

from google.protobuf.message import Message

from evals_api.v1 import gate_pb2, runs_pb2
from evals_api.v1.events_pb2 import Event, RoundProgress, RowProgress, Snapshot
from evals_api.v1.results_pb2 import ROLE_ADHOC, ROLE_BASELINE, ROLE_CANDIDATE, Evaluation, Role, Run
from evals_api.v1.rows_pb2 import RowResult
from evals_server.cli.backend import Backend
from evals_server.cli.terminal import is_live, safe, say
from evals_server.core.errors import EvalsError, NotFound, Unavailable
from evals_server.core.text import count
from evals_server.core.wire import Subject, runs_of, subject_of
from evals_server.reporters.figures import figure
from evals_server.reporters.wording import duration, side_name

LATEST = "latest"
PAGE_SIZE = 1000
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SIDES = {ROLE_CANDIDATE: "candidate", ROLE_BASELINE: "main"}
_REDRAW_SECONDS = 0.08
_LOG_SECONDS = 10.0
_ESTIMATE_AFTER_SECONDS = 5.0
_BAR_CELLS = 24
_MEANS_SHOWN = 3


async def follow(
    events: AsyncIterable[Event], on_start: Callable[[Subject], None] = lambda subject: None
) -> Snapshot:
    """Shows the events as they come, and returns the state in which the work ended."""
    display = _Bars() if is_live(sys.stderr) else _Lines()
    subject: Subject | None = None
    finished: Snapshot | None = None
    try:
        async for event in events:
            kind = event.WhichOneof("kind")
            if kind == "row":
                display.row(event.row)
            elif kind == "heartbeat":
                display.tick()
            elif kind == "round" and subject is not None:
                display.end_round()
                say(_round_line(event.round, gated=isinstance(subject, Evaluation)))
                asked = [run for run in runs_of(subject) if not run.recorded_from] or runs_of(subject)
                display.begin([run.role for run in asked][: event.round.sides], event.round.rows)
            elif kind == "recheck":
                display.end_round()
                say(event.recheck.why)
            elif kind == "certain_fail":
                say(f"The gate will fail: {event.certain_fail.message}")
            elif kind == "started":
                on_start(subject := subject_of(event.started))
                say(_start_line(subject))
            elif kind == "finished":
                finished = event.finished
    finally:
        display.end_round()
    if finished is None:
        raise Unavailable("The stream ended before the work did. Find its result with `evals runs list`.")
    return finished


def _start_line(subject: Subject) -> str:
    line = f"{'Gate' if isinstance(subject, Evaluation) else 'Run'} {subject.id} on {subject.suite}"
    if not any(run.deployment.url or run.recorded_from for run in runs_of(subject)):
        return line
    return f"{line}: {' against '.join(map(side_name, runs_of(subject)))}"


def _round_line(progress: RoundProgress, *, gated: bool) -> str:
    number, limit, why = progress.round.number, progress.round.limit, progress.round.why
    asking = count(progress.rows, "question") + (" to each side" if progress.sides > 1 else "")
    if limit <= 1:
        return f"Asking {asking}"
    return f"Round {number} of at most {limit}: {why or asking}" if gated else f"Round {number} of {limit}"


class _Side:
    """One side's progress in the current round."""

    def __init__(self, latest: RowProgress) -> None:
        self.latest = latest
        self.failed = 0
        self.reused = 0

    def describe(self, *, bar: bool, elapsed: float) -> str:
        latest = self.latest
        parts = [f"{name:<9}"] if (name := _SIDES.get(latest.role)) else []
        if bar:
            filled = _BAR_CELLS * latest.done // max(latest.total, 1)
            parts.append("━" * filled + "·" * (_BAR_CELLS - filled))
        parts.append(f"{latest.done:>{len(str(latest.total))}}/{latest.total}")
        if elapsed > _ESTIMATE_AFTER_SECONDS and 0 < latest.done < latest.total:
            parts.append(f"{duration(elapsed * (latest.total / latest.done - 1) + 1)} left")
        if self.failed:
            parts.append(count(self.failed, "failed call"))
        if self.reused:
            parts.append("reused")
        parts += [f"{name} {figure(mean)}" for name, mean in sorted(latest.means.items())[:_MEANS_SHOWN]]
        return safe("  " + "  ".join(parts))


class _Lines:
    """Prints a line for each side now and then, and at the end of each round."""

    interval = _LOG_SECONDS
    bar = False

    def __init__(self) -> None:
        self._sides: dict[int, _Side] = {}
        self._began = time.monotonic()
        self._due = self._began + self.interval

    def begin(self, roles: list[Role.ValueType], total: int) -> None:
        self._began = time.monotonic()
        self._sides = {role: _Side(RowProgress(role=role, total=total)) for role in roles}

    def row(self, progress: RowProgress) -> None:
        side = self._sides.get(progress.role)
        if side is None:
            side = self._sides[progress.role] = _Side(progress)
        side.latest = progress
        result = progress.result
        side.failed += bool(result.error)
        side.reused += result.reused
        self.tick()

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + self.interval
            if self._sides:
                self._draw(self._describe(now - self._began), final=False)
            else:
                say(f"  waiting for a worker or a deployment, {duration(now - self._began)} so far")

    def end_round(self) -> None:
        """Leaves the round's last figures on the screen."""
        if self._sides:
            self._draw(self._describe(0), final=True)
            self._sides.clear()

    def _describe(self, elapsed: float) -> list[str]:
        return [side.describe(bar=self.bar, elapsed=elapsed) for side in self._sides.values()]

    def _draw(self, lines: list[str], *, final: bool) -> None:
        say("\n".join(lines))


class _Bars(_Lines):
    """Redraws a bar for each side in place."""

    interval = _REDRAW_SECONDS
    bar = True

    def begin(self, roles: list[Role.ValueType], total: int) -> None:
        super().begin(roles, total)
        self._draw(self._describe(0), final=False)

    def _draw(self, lines: list[str], *, final: bool) -> None:
        # A line that wrapped would throw off the count of lines to go back up.
        columns = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        text = "".join(f"\r{line[:columns]}\x1b[K\n" for line in lines)
        # The cursor waits at the top, so that a message from elsewhere overwrites the bars and stays.
        sys.stderr.write(text if final else f"{text}\x1b[{len(lines)}A")
        sys.stderr.flush()


@contextmanager
def on_stop_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Calls back on the first Ctrl-C or SIGTERM. A second one ends the process at once."""
    loop = asyncio.get_running_loop()
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}

    def stop(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(callback)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def drive(backend: Backend, name: str, request: Message) -> Subject:
    """Follows a streaming RPC to its result. Ctrl-C cancels the work, which then ends as cancelled."""
    started: asyncio.Queue[Subject] = asyncio.Queue()
    stop = asyncio.Event()

    async def cancel_when_told() -> None:
        await stop.wait()
        say("Cancelling. Press Ctrl-C again to quit at once.")
        try:
            await _cancel(backend, await started.get())
        except EvalsError as error:
            say(f"It could not be cancelled, and goes on: {error}")

    canceller = asyncio.create_task(cancel_when_told())
    try:
        with on_stop_signal(stop.set):
            async with aclosing(backend.stream(name, request)) as events:
                return subject_of(await follow(events, started.put_nowait))
    finally:
        canceller.cancel()
        await asyncio.wait([canceller])


async def watch(backend: Backend, subject: Subject, *, cancels: bool) -> Subject:
    """Follow a job that has started. `cancels` says whether Ctrl-C ends the job or only this process."""
    name, request = (
        ("Gate.WatchEvaluation", gate_pb2.WatchEvaluationRequest(id=subject.id))
        if isinstance(subject, Evaluation)
        else ("Runs.WatchRun", runs_pb2.WatchRunRequest(id=subject.id))
    )
    if cancels:
        return await drive(backend, name, request)
    async with aclosing(backend.stream(name, request)) as events:
        return subject_of(await follow(events))


async def _cancel(backend: Backend, subject: Subject) -> None:
    if isinstance(subject, Evaluation):
        await backend.call("Gate.CancelEvaluation", gate_pb2.CancelEvaluationRequest(id=subject.id))
    else:
        await backend.call("Runs.CancelRun", runs_pb2.CancelRunRequest(id=subject.id))


async def fetch(backend: Backend, subject_id: str) -> Subject:
    """Get the gate or run with this id, or the newest for "latest"."""
    if subject_id == LATEST:
        if not (found := await newest(backend, 1)):
            raise NotFound("Nothing is stored yet. Start with `evals run` or `evals gate`.")
        subject_id = found[0].id
    if subject_id.startswith("run_"):
        run: Run = (await backend.call("Runs.GetRun", runs_pb2.GetRunRequest(id=subject_id))).run
        return run
    request = gate_pb2.GetEvaluationRequest(id=subject_id)
    gate: Evaluation = (await backend.call("Gate.GetEvaluation", request)).evaluation
    return gate


async def newest(backend: Backend, limit: int, *, suite: str = "", instance: str = "") -> list[Subject]:
    """List gates and standalone runs together, the newest first."""
    gates = gate_pb2.ListEvaluationsRequest(suite=suite, instance=instance, page_size=limit)
    runs = runs_pb2.ListRunsRequest(suite=suite, instance=instance, page_size=limit, role=ROLE_ADHOC)
    found: list[Subject] = []
    for name, request, field in (
        ("Gate.ListEvaluations", gates, "evaluations"),
        ("Runs.ListRuns", runs, "runs"),
    ):
        enough = len(found) + limit
        async for page in backend.pages(name, request):
            found += getattr(page, field)
            if len(found) >= enough:
                break
    return sorted(found, key=lambda subject: subject.created_at.ToNanoseconds(), reverse=True)[:limit]


async def rows_of(backend: Backend, run_id: str) -> AsyncIterator[RowResult]:
    async for page in backend.pages(
        "Runs.ListRows", runs_pb2.ListRowsRequest(id=run_id, page_size=PAGE_SIZE)
    ):
        for result in page.rows:
            yield result


async def questions_of(backend: Backend, subject: Subject) -> list[runs_pb2.RowComparison]:
    """Return each row with both sides' answers, or with the candidate's if there is no main."""
    tested, *main = runs_of(subject)
    if not (main and subject.comparison.metrics):
        return [runs_pb2.RowComparison(candidate=result) async for result in rows_of(backend, tested.id)]
    request = runs_pb2.CompareRunsRequest(
        candidate_id=tested.id, baseline_id=main[0].id, include_unchanged=True, page_size=PAGE_SIZE
    )
    return [row async for page in backend.pages("Runs.CompareRuns", request) for row in page.rows]

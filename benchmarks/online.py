"""Online scoring under strain: late arrivals, a kill in the middle and two replicas.

    python -m benchmarks.online [--traces 5000] [--sample 1.0]

It starts a real MLflow server, a real Postgres and two `evals serve` processes, checks that each sampled
trace ends with exactly one score per scorer, and prints its rate beside MLflow's own for reading them.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

import httpx

from evals_server.production.online import is_sampled
from tests.support.environment import isolated_environment
from tests.support.mlflow_server import run_mlflow
from tests.support.network import free_port, responds
from tests.support.postgres import run_postgres
from tests.support.processes import running
from tests.support.traces import Experiment
from tests.support.waiting import wait_until

SCORES = ["latency_ms", "regex"]
_TOKEN = "benchmark-token-0123456789"
_AT_ONCE = 8


@dataclass(frozen=True)
class Outcome:
    ids: list[str]
    sampled: int
    wrong: list[str]
    """Traces with a score missing, repeated or given outside the sample."""
    seconds: float
    """From the replicas' start, with the wait for the killed one's lease."""
    steady_rate: float
    """Traces a second, until the kill."""


@dataclass(frozen=True)
class Replica:
    process: Popen[bytes]
    url: str

    def scored(self) -> int:
        metrics = httpx.get(f"{self.url}/metrics", headers={"Authorization": f"Bearer {_TOKEN}"}, timeout=60)
        lines = (line for line in metrics.text.splitlines() if 'online_traces_total{kind="scored"}' in line)
        return sum(int(float(line.split()[-1])) for line in lines)


@contextmanager
def _replica(suites: Path, environment: Mapping[str, str]) -> Iterator[Replica]:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    ports = ["--http-port", str(port), "--grpc-port", str(free_port())]
    with running(
        [sys.executable, "-m", "evals_server.cli", "serve", suites, *ports],
        log=suites.with_name(f"replica-{port}.log"),
        ready=lambda: responds(f"{url}/readyz"),
        env=environment,
    ) as process:
        yield Replica(process, url)


def _suite_file(folder: Path, experiment: str, sample: float) -> Path:
    suite = {
        "name": "live",
        "target": {"type": "recorded"},
        "dataset": {"rows": [{"input": "Hi", "output": "Hello"}]},
        "scorers": [{"regex": {"pattern": "^[A-Z]"}}],
        "thresholds": {"regex": {"min": 1}},
        "online": {"experiment": experiment, "interval": 1, "sample": sample},
    }
    path = folder / "suites.yaml"
    path.write_text(json.dumps({"suites": [suite]}))
    return path


def _add(experiment: Experiment, numbers: range, age: float) -> list[str]:
    exchanges = [(f"Question {n}?", "no idea" if n % 50 == 0 else f"Answer {n}.") for n in numbers]
    return experiment.add_many(exchanges, age=age, passages=["A passage of some length. " * 20])


def strain(experiment: Experiment, database_url: str, folder: Path, traces: int, sample: float) -> Outcome:
    """A tenth of the traces arrive after the kill, having started an hour or two days earlier."""
    late = traces // 20
    ids = _add(experiment, range(traces - 2 * late), age=0)
    environment = isolated_environment(os.environ) | {
        "MLFLOW_TRACKING_URI": str(experiment.http.base_url),
        "EVALS_DATABASE_URL": database_url,
        "EVALS_HOME": str(folder / "home"),
        "EVALS_API_TOKEN": _TOKEN,
    }
    suites = _suite_file(folder, experiment.name, sample)
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        began = time.monotonic()
        replicas = list(threads.map(lambda _: stack.enter_context(_replica(suites, environment)), range(2)))
        worker = wait_until(lambda: next((r for r in replicas if r.scored()), None), 120, interval=0.05)
        first, at = worker.scored(), time.monotonic()
        wait_until(lambda: worker.scored() >= traces * sample * 0.4, 3600, interval=min(traces / 2000, 1))
        steady_rate = (worker.scored() - first) / (time.monotonic() - at)
        worker.process.kill()

        ids += _add(experiment, range(len(ids), len(ids) + late), age=3600)
        ids += _add(experiment, range(len(ids), traces), age=2 * 86_400)
        wanted = {trace_id: SCORES if is_sampled(trace_id, sample) else [] for trace_id in ids}
        ended = _await_all(database_url, sum(map(bool, wanted.values())))
    found = {trace_id: [name for name, _ in scores] for trace_id, scores in experiment.scores().items()}
    wrong = [trace_id for trace_id in ids if found[trace_id] != wanted[trace_id]]
    return Outcome(ids, sum(map(bool, wanted.values())), wrong, ended - began, steady_rate)


def _await_all(database_url: str, sampled: int) -> float:
    """Watches our own store, since polling MLflow would slow what is being measured."""
    import psycopg

    done = b"SELECT count(*) FROM trace_work WHERE task = 'score' AND retry_at IS NULL"
    with psycopg.connect(database_url, autocommit=True) as connection:
        wait_until(lambda: connection.execute(done).fetchall()[0][0] >= sampled, 120 + sampled, interval=0.2)
    return time.monotonic()


def _own_rates(experiment: Experiment, ids: list[str]) -> dict[str, float]:
    """What MLflow manages with nothing of ours in the way, in traces a second."""
    os.environ.update(isolated_environment(os.environ))
    import mlflow

    mlflow.set_tracking_uri(str(experiment.http.base_url).rstrip("/"))
    began = time.monotonic()
    read = len(mlflow.search_traces(locations=[experiment.id], return_type="list"))
    rates = {"MLflow's client, reading them with their spans": read / (time.monotonic() - began)}

    some = ids[:500]
    began = time.monotonic()
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        list(threads.map(lambda trace_id: experiment.rate(trace_id, True), some * len(SCORES)))
    rates["MLflow's server, only taking two scores for each"] = len(some) / (time.monotonic() - began)
    return rates


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Online scoring with late arrivals, a kill and two replicas."
    )
    parser.add_argument("--traces", type=int, default=5000)
    parser.add_argument("--sample", type=float, default=1.0)
    args = parser.parse_args()
    with ExitStack() as stack:
        experiment = Experiment(stack.enter_context(run_mlflow()))
        database_url = stack.enter_context(stack.enter_context(run_postgres()).database())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        outcome = strain(experiment, database_url, folder, args.traces, args.sample)
        print(f"{args.traces:,} traces, {outcome.sampled:,} sampled, {len(outcome.wrong)} with wrong scores")
        rates = {
            "Online scoring, until the kill": outcome.steady_rate,
            "Online scoring, start to end": outcome.sampled / outcome.seconds,
            **_own_rates(experiment, outcome.ids),
        }
    for name, rate in rates.items():
        print(f"{name:<52}{rate:7.1f} traces/s")
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    return int(bool(outcome.wrong))


if __name__ == "__main__":
    sys.exit(main())

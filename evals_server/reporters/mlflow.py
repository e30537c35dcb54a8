"""Records each run in MLflow, with its means, its tags and a table of its rows."""

import json
import re
from collections.abc import AsyncIterator, Mapping
from functools import cache

from evals_api.v1 import results_pb2 as pb
from evals_api.v1.rows_pb2 import RowResult
from evals_server import __version__
from evals_server.core.limits import KB
from evals_server.core.text import fingerprint
from evals_server.core.wire import Subject, has_ended, runs_of, verdict_word
from evals_server.integrations.mlflow import runs
from evals_server.integrations.mlflow.client import OLDEST_FOR_REPORTS, Mlflow
from evals_server.reporters.base import ReportContent

TABLE = "rows.json"
FIRST_ANSWER_SECONDS = 4.0
"""How long a server that hangs can delay a report. One that has answered once is given longer."""
LATER_ANSWER_SECONDS = 10.0

_COLUMNS = ("row_id", "round", "input", "expected", "answer", "contexts", "error", "source", "tags")
_CHUNK_CHARS = 256 * KB


class MlflowReporter:
    name = "mlflow"
    per_commit = releases = False

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def wants(self, subject: Subject) -> bool:
        return True

    async def send(self, content: ReportContent) -> str:
        subject = content.subject
        name = f"evals/{subject.suite}"
        async with Mlflow(self._environ, patience=FIRST_ANSWER_SECONDS) as mlflow:
            # The first call needs MLflow's database, so that a hanging one costs no more than a dead server.
            experiment = await mlflow.find_experiment(name)
            mlflow.patience = LATER_ANSWER_SECONDS
            experiment = experiment or await runs.create_experiment(mlflow, name)
            version = await mlflow.require(OLDEST_FOR_REPORTS, "Reports")
            records = []
            for run in runs_of(subject):
                tags = _tags(subject, run) | {"sg.mlflow_version": version}
                record = await runs.ensure_run(
                    mlflow,
                    experiment,
                    key="sg.run_id",
                    tags=tags,
                    name=f"{tags['sg.role']} {run.deployment.commit[:12] or run.id}",
                    start_ms=subject.created_at.ToMilliseconds(),
                )
                records.append((run, record))
                if has_ended(subject):
                    await runs.end_run(
                        mlflow,
                        record,
                        status=_status(subject),
                        metrics=_metrics(run),
                        tags=tags,
                        # MLflow shows a metric's latest point.
                        end_ms=max(
                            subject.finished_at.ToMilliseconds(), subject.corrected_at.ToMilliseconds()
                        ),
                    )
            # Tables go last: an artifact store that is down must not leave a run open.
            for run, record in records if has_ended(subject) else ():
                await runs.log_table(mlflow, record, TABLE, _table(content, run))
        return f"{mlflow.url.rstrip('/')}/#/experiments/{experiment}/runs/{records[0][1].id}"


def metric_key(name: str) -> str:
    """Make a name a legal metric key, keeping names distinct. One bad key makes MLflow refuse a batch."""
    key = re.sub(r"[^\w.-]|^\.|\.$", "_", name, flags=re.ASCII)[:200]
    return key if key == name else f"{key}-{fingerprint(name)[:6]}"


def _status(subject: Subject) -> str:
    if subject.state == pb.STATE_CANCELLED:
        return "KILLED"
    return "FAILED" if subject.verdict == pb.VERDICT_ERROR else "FINISHED"


def _metrics(run: pb.Run) -> dict[str, float]:
    metrics: dict[str, float] = {"rows": run.rows, "errors": run.errors}
    for name, summary in run.metrics.items():
        key = metric_key(name)
        if summary.HasField("mean"):
            metrics[key] = summary.mean
        if name == "latency_ms" and summary.HasField("p95"):
            metrics |= {f"{key}/p50": summary.p50, f"{key}/p95": summary.p95}
        if summary.skipped or summary.errored:
            metrics |= {f"{key}/skipped": summary.skipped, f"{key}/errored": summary.errored}
    return metrics


def _tags(subject: Subject, run: pb.Run) -> dict[str, str]:
    return {
        "sg.run_id": run.id,
        "sg.evaluation_id": run.evaluation_id,
        "sg.role": pb.Role.Name(run.role).removeprefix("ROLE_").lower(),
        "sg.verdict": verdict_word(subject.verdict),
        "sg.reasons": "\n".join(reason.message for reason in subject.reasons),
        "sg.instance": run.deployment.instance,
        "sg.deployment_id": run.deployment.id,
        "sg.commit_sha": run.deployment.commit,
        "sg.main_commit_sha": subject.baseline.deployment.commit
        if isinstance(subject, pb.Evaluation)
        else "",
        "sg.dataset_sha256": run.dataset_sha256,
        "sg.judge_model": run.judge_model,
        "sg.judge_rubric_ref": run.judge_rubric_ref,
        "sg.evals_version": __version__,
        "sg.ragas_version": _ragas_version(),
        "mlflow.user": subject.started_by,
        "mlflow.source.name": "evals",
    }


@cache
def _ragas_version() -> str:
    from importlib import metadata

    try:
        return metadata.version("ragas")
    except metadata.PackageNotFoundError:
        return ""


async def _table(content: ReportContent, run: pb.Run) -> AsyncIterator[bytes]:
    """Yield the rows as MLflow's table, in pieces, so that a large run is never held in memory."""
    metrics = sorted(run.metrics)
    columns = [*_COLUMNS, *(f"{name}/{part}" for name in metrics for part in ("value", "reason"))]
    text, comma = f'{{"columns":{json.dumps(columns)},"data":[', ""
    async for result in content.rows(run.id):
        text += comma + json.dumps(_cells(result, metrics))
        comma = ","
        if len(text) > _CHUNK_CHARS:
            yield text.encode()
            text = ""
    yield f"{text}]}}".encode()


def _cells(result: RowResult, metrics: list[str]) -> list[object]:
    cells: list[object] = [
        result.row_id,
        result.round,
        result.input,
        list(result.expected),
        result.answer,
        list(result.contexts),
        result.error,
        result.source,
        dict(result.tags),
    ]
    for name in metrics:
        score = result.scores.get(name)
        cells += [score.value if score.HasField("value") else None, score.reason] if score else [None, ""]
    return cells

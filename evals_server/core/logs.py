"""The server's log: one JSON object a line on standard error, without secrets and with its job's id."""

import json
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from evals_server.core import environment
from evals_server.core.secrets import MASK, redact

current_job: ContextVar[str] = ContextVar("current_job", default="")
"""The id of the evaluation or run that this task works on."""


@contextmanager
def about_job(job_id: str) -> Iterator[None]:
    """Names the job in the log lines of this block, for a task that deals with one job after another."""
    token = current_job.set(job_id)
    try:
        yield
    finally:
        current_job.reset(token)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if job := current_job.get():
            line["run_id" if job.startswith("run_") else "evaluation_id"] = job
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps({key: _masked(value) for key, value in line.items()})


def _masked(value: object) -> object:
    # This process may know a generated token only by its digest, so those are masked by their form.
    return re.sub(r"evals_[0-9a-f]{48}", MASK, redact(value)) if isinstance(value, str) else value


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Below warnings, libraries log addresses with their queries, and request headers.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("evals_server").setLevel(environment.log_level())
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).error("A thread broke", exc_info=failure.exc_value)

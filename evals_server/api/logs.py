"""The server's log: one JSON object a line on standard error, without secrets."""

import json
import logging
import threading
from datetime import UTC, datetime

from evals_server.core import environment
from evals_server.core.logs import current_job
from evals_server.core.secrets import redact
from evals_server.store.tokens import mask_tokens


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
        return json.dumps({key: _clean(value) for key, value in line.items()})


def _clean(value: object) -> object:
    return mask_tokens(redact(value)) if isinstance(value, str) else value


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

"""The environment variables that configure the service itself, all of which start with EVALS_.

Each is read when it is needed, and a blank value counts as unset. Variables that stand for a key of the suite
file are in `config.service`, and those of another product, such as MLflow, are read by its client.
"""

import os
import re
from pathlib import Path

from evals_server.core.errors import InvalidInput, suggest

_LOG_LEVELS = ("debug", "info", "warning", "error")
_ORIGIN = re.compile(r"\*|https?://[^/\s*?#@]+")


def home() -> Path:
    return Path(_text("EVALS_HOME") or ".evals").expanduser().absolute()


def database_url() -> str:
    return _text("EVALS_DATABASE_URL")


def api_token() -> str:
    return _text("EVALS_API_TOKEN")


def ca_file() -> str | None:
    return _text("EVALS_CA_FILE") or None


def public_url() -> str:
    return _text("EVALS_PUBLIC_URL").rstrip("/")


def max_running() -> int:
    return _number("EVALS_MAX_RUNNING", 16)


def max_queued() -> int:
    return _number("EVALS_MAX_QUEUED", 1000)


def retention_days() -> int:
    return _number("EVALS_RETENTION_DAYS", 0, lowest=0)


def otlp_spans_per_second() -> int:
    return _number("EVALS_OTLP_SPANS_PER_SECOND", 10_000)


def otlp_backlog() -> int:
    return _number("EVALS_OTLP_BACKLOG", 100_000)


def outage_wait() -> float:
    """Return how many seconds a side that is down is given to come back."""
    text = _text("EVALS_OUTAGE_WAIT") or "8"
    if not re.fullmatch(r"\d{1,4}(\.\d+)?", text, re.ASCII) or not float(text):
        raise InvalidInput(f"EVALS_OUTAGE_WAIT cannot be {text!r}. Write a number of seconds, such as 8.")
    return float(text)


def log_level() -> str:
    level = _text("EVALS_LOG_LEVEL").lower() or "info"
    if level not in _LOG_LEVELS:
        raise InvalidInput(f"EVALS_LOG_LEVEL cannot be {level!r}. {suggest(level, _LOG_LEVELS)}")
    return level.upper()


def cors_origins() -> list[str]:
    origins = [
        each.lower().removesuffix("/") for each in _text("EVALS_CORS_ORIGINS").replace(",", " ").split()
    ]
    for origin in origins:
        if not _ORIGIN.fullmatch(origin):
            raise InvalidInput(
                f"EVALS_CORS_ORIGINS: {origin!r} is not an origin. Write each like "
                "https://console.example.com, without a path, or write * for all."
            )
    return origins


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _number(name: str, default: int, *, lowest: int = 1) -> int:
    text = _text(name) or str(default)
    if not (text.isascii() and text.isdigit() and len(text) < 7 and int(text) >= lowest):
        raise InvalidInput(
            f"{name} is {text!r}. Set it to a whole number from {lowest} to 999999, or unset it."
        )
    return int(text)

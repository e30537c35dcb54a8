"""Small operations on text that came from users and apps."""

import hashlib
import json
import unicodedata
from typing import Literal

_QUICK_TO_COMPOSE = 1000


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which JSON can carry but UTF-8 and protobuf cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def composed(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Normalises text in linear time. Long runs of combining marks are split first, as UAX #15 suggests."""
    if len(text) > _QUICK_TO_COMPOSE and not text.isascii():
        import regex

        text = regex.sub("[\\p{M}\uff9e\uff9f]{30}", "\\g<0>\u034f", text)
    return unicodedata.normalize(form, text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return shorten(" ".join(text.split()), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def fingerprint(value: object) -> str:
    """Returns the SHA-256 of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

"""Finds the judge's grade in its reply, and refuses one that was copied from the answer under test."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from evals_server.core.text import THOUGHT_TAG, after_thoughts

Reader = Callable[[dict[str, Any]], object]

_OBJECT_START = re.compile(r'\{\s*+"')
_MOST_OBJECTS = 100
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)
_IGNORED_IN_QUOTES = re.compile(r"\\[nrt]|[\s\\]+")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"it gives two values for {key!r}")
    return found


# Not strict, because models put real line breaks in their reasons.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_unique)


def find_verdict(reply: str, read: Reader, shown: str = "") -> dict[str, Any]:
    """Return the one JSON object in `reply` that `read` accepts. `shown` is the text that was judged.

    Raises ValueError, saying what is wrong with the reply.
    """
    whole = _whole_object(reply)
    if whole is None:
        reply = _after_thinking(reply, shown)
        whole = _whole_object(reply)
    if whole is not None:
        read(whole)
        return whole

    accepted: list[tuple[dict[str, Any], str]] = []
    rejection = ValueError("it holds no JSON object")
    for found, text in _objects(reply):
        try:
            read(found)
        except ValueError as error:
            rejection = error
        else:
            accepted.append((found, text))
        if accepted and found != accepted[0][0] and found.keys() >= accepted[0][0].keys():
            raise ValueError("it holds several different verdicts")
    if not accepted:
        raise rejection
    verdict, text = accepted[0]
    if any(other != verdict for other, _ in accepted):
        raise ValueError("it holds several different verdicts")
    if is_quoted(text, shown):
        raise ValueError("its only verdict is quoted from the text that it was to judge")
    return verdict


def _whole_object(reply: str) -> dict[str, Any] | None:
    with suppress(json.JSONDecodeError, RecursionError):
        if isinstance(found := _DECODER.decode(_FENCE.sub("", reply.strip())), dict):
            return found
    return None


def _after_thinking(reply: str, shown: str) -> str:
    opened = next((tag for tag in THOUGHT_TAG.finditer(reply) if tag.lastgroup is None), None)
    before = reply[: opened.start()] if opened else ""
    if THOUGHT_TAG.search(shown) and (not opened or before.strip()):
        # The tags may be quoted from the answer, which must not choose what part of the reply counts.
        return reply
    if (rest := after_thoughts(reply[len(before) :])) is None:
        raise ValueError("its <think> block is never closed")
    return before + rest


def _objects(reply: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each outermost JSON object, with its text."""
    end = 0
    starts = (match.start() for match in _OBJECT_START.finditer(reply) if match.start() >= end)
    for start in islice(starts, _MOST_OBJECTS):
        try:
            found, end = _DECODER.raw_decode(reply, start)
        except json.JSONDecodeError as error:
            # What lies inside a broken object is a part of it, not a verdict.
            end = max(error.pos, start + 1)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        else:
            yield found, reply[start:end]
    if next(starts, None) is not None:
        raise ValueError(f"it holds more than {_MOST_OBJECTS} JSON objects")


def is_quoted(part: str, text: str) -> bool:
    """Return whether `part` is in `text`, whatever their spacing and escapes."""
    return _IGNORED_IN_QUOTES.sub("", part) in _IGNORED_IN_QUOTES.sub("", text)

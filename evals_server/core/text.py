"""Small operations on text that came from users and apps."""

import hashlib
import json
import re
import unicodedata
from typing import Literal

_QUICK_TO_COMPOSE = 1000
_THOUGHT_NAMES = "(?:seed:)?think|thinking|thoughts?|reasoning|reflection|scratchpad|inner_monologue"
THOUGHT_TAG = re.compile(
    rf"(?<!`)(?:<(?P<end>/)?(?:{_THOUGHT_NAMES})(?: [^<>]{{0,200}})?>|[\[◁](?P<end2>/)?think[\]▷]"
    r"|<\|(?:(?:begin_of|start)|(?P<end3>end_of|end))_(?:thought|thinking)\|>|<\|channel\|>analysis<\|message\|>"
    r"|<\|channel>thought|(?P<end4><channel\|>|(?:<\|end\|>\s?<\|start\|>assistant)?<\|channel\|>final<\|message\|>))",
    re.IGNORECASE,
)
"""A tag around a model's thoughts. Only a closing one has a `lastgroup`."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON can carry but UTF-8 and protobuf cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def composed(form: Literal["NFC", "NFKC"], text: str) -> str:
    """Normalises text in linear time. Long runs of combining marks are split first, as UAX #15 suggests."""
    if len(text) > _QUICK_TO_COMPOSE and not text.isascii():
        import regex

        text = regex.sub("[\\p{M}\uff9e\uff9f]{30}", "\\g<0>\u034f", text)
    return unicodedata.normalize(form, text)


def without_thoughts(text: str) -> str:
    """Remove what a reasoning model wrote to itself, in any of the usual tags."""
    if not _may_hold_thoughts(text):
        return text
    kept: list[str] = []
    position, opened = 0, None
    for tag in THOUGHT_TAG.finditer(text):
        if tag.lastgroup is None:
            opened = opened or tag
            continue
        # Some chat templates put the opening tag in the prompt, so all before a lone closing one is thought.
        if opened:
            kept.append(text[position : opened.start()])
        position, opened = tag.end(), None
    rest = text[position : opened.start()] if opened else text[position:]
    if opened and rest.rstrip(" \t")[-1:] not in ("", "\n"):
        # An unclosed tag in the middle of a sentence is only being mentioned.
        rest = text[position:]
    return text if rest == text else "".join([*kept, rest]).strip()


def after_thoughts(text: str) -> str | None:
    """Return what follows the thoughts with which a reply opens, or None if they never end."""
    first = THOUGHT_TAG.search(text) if _may_hold_thoughts(text) else None
    if first is None or (first.lastgroup is None and text[: first.start()].strip()):
        return text
    end = next((tag for tag in THOUGHT_TAG.finditer(text) if tag.lastgroup), None)
    return text[end.end() :].lstrip() if end else None


def _may_hold_thoughts(text: str) -> bool:
    return "<" in text or "◁" in text or "THINK]" in text


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int) -> str:
    return shorten(" ".join(text.split()), limit)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def fingerprint(value: object) -> str:
    """Return the SHA-256 of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

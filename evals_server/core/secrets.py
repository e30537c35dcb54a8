"""Keeps secrets out of the store, logs, reports and errors, even when an app echoes them.

Whoever reads a secret registers it here, and text is redacted where it leaves the process.
"""

import json
import re
from urllib.parse import quote, quote_plus

MASK = "[redacted]"

# Dummy keys such as "none" are common, and masking them inside other words would only garble answers.
_WHOLE_WORD_BELOW = 8
_IGNORED_BELOW = 4

_forms: set[str] = set()
_pattern: re.Pattern[str] | None = None


def register_secret(secret: str) -> None:
    """Masks `secret` from now on, also as it looks inside JSON and URLs."""
    global _pattern
    secret = secret.strip()
    if len(secret) < _IGNORED_BELOW or secret in _forms:
        return
    escaped = json.dumps(secret)[1:-1]
    _forms.update((secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe=""), quote_plus(secret)))
    longest_first = sorted(_forms, key=len, reverse=True)
    _pattern = re.compile("|".join(_expression(form) for form in longest_first))


def _expression(form: str) -> str:
    literal = re.escape(form)
    return literal if len(form) >= _WHOLE_WORD_BELOW else rf"(?<!\w){literal}(?!\w)"


def redact(text: str) -> str:
    """Call this before shortening a text: half a secret is not recognised."""
    return _pattern.sub(MASK, text) if _pattern else text


def public_url(url: str) -> str:
    """The address without its credentials, query or fragment."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split(r"[?#]", url, maxsplit=1)[0], count=1)

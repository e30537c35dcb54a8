"""Keeps secrets out of the store, logs, reports and errors, even when an app echoes them.

Whoever reads a secret registers it here, and text is redacted where it leaves the process. The operator's
own keys are masked until they are forgotten. Whatever may have come from a caller is masked only
within its `secret_scope`, which is one job or one call, so that it never changes the text of another.
"""

import hashlib
import json
import re
import string
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import quote, quote_plus

MASK = "[redacted]"

_IGNORED_BELOW = 4
_WHOLE_WORD_BELOW = 8
"""A shorter secret is masked only where it stands alone, since it may also be a part of ordinary words."""

# Switches, names of schemes, and what people type where a key is required but never checked.
_HARMLESS = re.compile(
    r"true|false|none|null|auto|default|enabled|disabled|required|optional|anonymous|public|redacted"
    r"|basic|bearer|digest|negotiate|ntlm|token|oauth2?|oidc|saml|api[-_]?key|empty|dummy|unused",
    re.IGNORECASE,
)
# No word or number looks like this: letters mixed with digits, several joined words, or a very long run.
_KEY = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])\S{8,}|(?=.*[-_+/=])(?=.*[A-Za-z])\S{12,}|\S{24,}")
_KEY_PREFIX = re.compile(r"[A-Za-z]{2,4}[-_]|")


class _Secrets:
    """A set of secrets. Its state is replaced and never changed, so threads may read it at any time."""

    def __init__(self) -> None:
        self._forms: dict[str, set[str]] = {}
        self.pattern: re.Pattern[str] | None = None

    def add(self, secret: str) -> None:
        secret = secret.strip()
        if len(secret) < _IGNORED_BELOW or secret in self._forms or _HARMLESS.fullmatch(secret):
            return
        escaped = json.dumps(secret)[1:-1]
        in_urls = (quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace"))
        self._replace(self._forms | {secret: {secret, escaped, escaped.replace("/", "\\/"), *in_urls}})

    def discard(self, secret: str) -> None:
        self._replace({other: forms for other, forms in self._forms.items() if other != secret})

    def _replace(self, forms: dict[str, set[str]]) -> None:
        self._forms = forms
        longest_first = sorted(set[str]().union(*forms.values()), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(_expression, longest_first))) if forms else None


def _expression(form: str) -> str:
    literal = re.escape(form)
    return literal if len(form) >= _WHOLE_WORD_BELOW else rf"(?<!\w){literal}(?!\w)"


_operators = _Secrets()
# The operator's come first, so that a caller's secret cannot break up a key by overlapping it.
_scopes: ContextVar[tuple[_Secrets, ...]] = ContextVar("secret_scopes", default=(_operators,))


@contextmanager
def secret_scope() -> Iterator[None]:
    """Hold the scoped secrets of one job or call, which are forgotten when it ends.

    Tasks that start inside the block, such as reports, keep the scope until they end, and so does
    `asyncio.to_thread`. Other threads do not see it, so redact what they return.
    """
    outer = _scopes.get()
    _scopes.set((*outer, _Secrets()))
    try:
        yield
    finally:
        _scopes.set(outer)


def register_secret(secret: str) -> None:
    """Mask one of the operator's own keys from now on, also as it looks inside JSON and URLs."""
    _operators.add(secret)


def forget_secret(secret: str) -> None:
    """Stop masking a token that was replaced long ago. Each secret slows the masking of all text."""
    _operators.discard(secret)


def register_scoped_secret(secret: str) -> None:
    """Mask a secret that a caller may have chosen, in the current scope, or for good outside any."""
    _scopes.get()[-1].add(secret)


def redact(text: str) -> str:
    """Mask every known secret. Call it before shortening a text, since half a secret is not recognised."""
    return _replace(text, MASK)


def redact_keys(text: str) -> str:
    """Mask only the secrets that cannot be ordinary words, for text that a person wrote."""
    return _replace_keys(text, lambda key: MASK)


def disguise_keys(text: str) -> str:
    """Swap each key for a made-up one of the same shape, for text that a judge is to score.

    The judge can still see that an answer gives a key away, and whether two texts hold the same one.
    A secret that could be an ordinary word stays, since the text would mean something else without it.
    """
    return _replace_keys(text, _stand_in)


def _replace(text: str, replacement: str | Callable[[re.Match[str]], str]) -> str:
    for secrets in _scopes.get():
        if secrets.pattern:
            text = secrets.pattern.sub(replacement, text)
    return text


def _replace_keys(text: str, replacement: Callable[[str], str]) -> str:
    def replace_word(word: re.Match[str]) -> str:
        return replacement(word[0]) if _KEY.fullmatch(word[0]) else word[0]

    # A secret of several words, such as "Bearer KEY", may hold a key without being one.
    return _replace(text, lambda secret: re.sub(r"\S+", replace_word, secret[0]))


def _stand_in(key: str) -> str:
    kept = prefix.end() if (prefix := _KEY_PREFIX.match(key)) else 0
    noise = hashlib.shake_256(key.encode(errors="replace")).digest(len(key))
    return key[:kept] + "".join(map(_of_the_same_kind, key[kept:], noise))


def _of_the_same_kind(character: str, choice: int) -> str:
    if not character.isalnum():
        return character
    letters = string.ascii_uppercase if character.isupper() else string.ascii_lowercase
    kind = string.digits if character.isdigit() else letters
    return kind[choice % len(kind)]


def public_url(url: str) -> str:
    """Return the address without its credentials, query or fragment."""
    return re.sub(r"(?<=//)[^/]*@", "", re.split(r"[?#]", url, maxsplit=1)[0], count=1)

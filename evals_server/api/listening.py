"""Ports and certificates, with a clear refusal when either is wrong."""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from evals_server.core.errors import FailedPrecondition, InvalidInput

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_OPEN_FILES = 10_240


@dataclass(frozen=True, slots=True)
class Tls:
    cert: Path
    key: Path


def check_tls(cert: Path | None, key: Path | None) -> Tls | None:
    if cert is None and key is None:
        return None
    if cert is None or key is None:
        raise InvalidInput("TLS needs both --tls-cert and --tls-key.")

    def refuse_password() -> NoReturn:
        raise InvalidInput(f"{key} is protected by a password. Give the key without one.")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, refuse_password)
    except OSError as error:
        raise InvalidInput(
            f"{cert} and {key} must be a certificate and its key, both in PEM form: {error.strerror}."
        ) from None
    return Tls(cert, key)


def listen(host: str, port: int, flag: str) -> socket.socket:
    """Bind a port. `flag` is the option that sets it, to name in a refusal."""
    if not 0 <= port <= 65535:
        raise InvalidInput(f"{flag} must be between 1 and 65535, or 0 for any free port.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=2048, dualstack_ipv6=host == "::"
        )
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise FailedPrecondition(
            f"Cannot listen on {join(host, port)}: {cause}. Choose another {flag} or --host."
        ) from None
    # Connections inherit it. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_connections() -> None:
    """Raise the limit on open files, whose usual 1,024 is less than the watchers alone may need."""
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < soft < _OPEN_FILES:
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def reachable(host: str, port: int) -> str:
    """Return the address at which this machine reaches a listener."""
    return join(_LOOPBACK_OF.get(host, host), port)

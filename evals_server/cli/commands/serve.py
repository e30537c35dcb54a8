"""`evals serve`: runs the service until it is told to stop."""

import argparse
import asyncio
import gc
import ipaddress
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path

from evals_server.api.listening import allow_many_connections
from evals_server.api.server import Server, ServerOptions, running_server
from evals_server.cli.terminal import safe_lines
from evals_server.config.loading import empty_config, load_config
from evals_server.config.suites import Config
from evals_server.core import environment
from evals_server.core.errors import FailedPrecondition
from evals_server.core.logs import log_as_json

log = logging.getLogger(__name__)

_SHORT_TOKEN = 16
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def configure(parser: argparse.ArgumentParser) -> None:
    default = ServerOptions()
    add = parser.add_argument
    add(
        "suites",
        metavar="SUITES.yaml",
        nargs="?",
        type=Path,
        help="the suite file; without one, a smoke suite is built from TARGET_TYPE and TARGET_URL",
    )
    add("--host", default=default.host, help="the address to listen on (default: %(default)s)")
    port_help = "0 takes any free port (default: %(default)s)"
    add("--grpc-port", metavar="PORT", type=int, default=default.grpc_port, help=port_help)
    add("--http-port", metavar="PORT", type=int, default=default.http_port, help=port_help)
    add("--ark-port", metavar="PORT", type=int, help="also serve Ark's evaluator protocol, on this port")
    add("--tls-cert", metavar="FILE", type=Path, help="serve every port over TLS with this PEM certificate")
    add("--tls-key", metavar="FILE", type=Path, help="the certificate's PEM key")


async def run(args: argparse.Namespace) -> int:
    log_as_json()
    options = ServerOptions(
        args.host, args.grpc_port, args.http_port, args.tls_cert, args.tls_key, ark_port=args.ark_port
    )
    # Ark's requests bring their own answers, so they need no suite.
    only_ark = args.ark_port is not None and not args.suites and not os.environ.get("TARGET_URL", "").strip()
    config = empty_config() if only_ark else load_config(args.suites)
    _check_can_run(config)
    allow_many_connections()
    stop = _stop_on_signal()
    async with running_server(config, options) as server:
        # What start-up made lives as long as the server, so no collection needs to look at it again.
        gc.freeze()
        _warn(server, options)
        print(safe_lines(_banner(server)), flush=True)
        await stop.wait()
        log.info("Stopping. Unfinished work is kept, and goes on when a server runs again.")
    return 0


def _check_can_run(config: Config) -> None:
    """Refuse to start without a package or a key, which would otherwise show only when a gate fails."""
    keys = {config.judge.api_key_env: "The judge"} if config.judge else {}
    for suite in config.suites:
        keys |= {call.filled.get("api_key_env"): f"Suite {suite.name!r}" for call in suite.calls.values()}
        for scorer in suite.scorers:
            if missing := scorer.missing_dependency():
                raise FailedPrecondition(f"Suite {suite.name!r} cannot run: {missing}")
    for name, user in keys.items():
        if name and not os.environ.get(name, "").strip():
            raise FailedPrecondition(
                f"{user} takes its key from {name} (api_key_env), which is not set. Set it."
            )


def _stop_on_signal() -> asyncio.Event:
    """Return an event that the first signal sets. A second one ends the process at once."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def ask_to_stop() -> None:
        stop.set()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _STOP_SIGNALS:
        # Windows has no such handlers. There Ctrl-C cancels the command, which stops the server too.
        with suppress(NotImplementedError):
            loop.add_signal_handler(number, ask_to_stop)
    return stop


def _banner(server: Server) -> str:
    ark = f"  Ark    {server.ark_url}/evaluate/TOKEN\n" if server.ark_url else ""
    return (
        f"Serving {', '.join(suite.name for suite in server.services.config.suites) or 'no suites'}\n"
        f"  gRPC   {server.grpc_address}\n"
        f"  HTTP   {server.http_url}\n{ark}"
        f"  Token  {server.token_file or 'from EVALS_API_TOKEN'}"
    )


def _warn(server: Server, options: ServerOptions) -> None:
    if len(server.token) < _SHORT_TOKEN:
        log.warning("The root token is short enough to guess. Use %d characters or more.", _SHORT_TOKEN)
    if server.token_file and environment.database_url().startswith("postgres"):
        log.warning("Replicas on one database need one root token. Set EVALS_API_TOKEN on all of them.")
    if not options.tls_cert and not _is_loopback(options.host):
        log.warning(
            "Tokens cross the network unencrypted, unless a mesh or a proxy adds TLS. See --tls-cert."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

"""The one policy for proxies and certificates, which aiohttp, httpx and boto3 all follow.

Left to themselves, the three read different variables and disagree about NO_PROXY. So each is told what
this module decides, and reads none of those variables itself.
"""

import atexit
import os
import ssl
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from yarl import URL

from evals_server.core.errors import InvalidInput
from evals_server.http.addresses import host_matches, is_link_local, literal_address

CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE")
UNTRUSTED_ADVICE = (
    "If a private authority signed its certificate, name that authority's file in SSL_CERT_FILE."
)

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")
# OpenSSL finds the certificates of a folder by names such as 5ad8a5d6.0.
_HASHED_NAMES = "*.[0-9]"


def proxy_for(url: URL) -> URL | None:
    """Return the proxy for this address.

    Loopback and link-local addresses are always direct, since a proxy would reach its own.
    """
    from urllib.request import getproxies_environment

    proxies = getproxies_environment()
    named = (proxies.get(url.scheme) or proxies.get("all", "")).strip()
    exempt = [*_LOOPBACK, *proxies.get("no", "").replace(",", " ").split()]
    if not named or is_link_local(url.raw_host or "") or any(_exempts(entry, url) for entry in exempt):
        return None
    with suppress(ValueError):
        proxy = URL(named if "://" in named else f"http://{named}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise InvalidInput(
        f"The proxy for {url.scheme} is not an HTTP address. "
        f"Set {url.scheme.upper()}_PROXY to http://HOST:PORT, or list {url.host} in NO_PROXY."
    )


def _exempts(entry: str, url: URL) -> bool:
    if (address := literal_address(url.raw_host or "")) is not None:
        with suppress(ValueError):
            return address in ip_network(entry, strict=False)
    domain = entry.lstrip("*.")
    return entry == "*" or host_matches(domain, url) or host_matches(f"*.{domain}", url)


def tls_context(verify: bool | str = True) -> ssl.SSLContext:
    """Return a context that trusts the system's authorities and those that `CA_VARIABLES` name.

    A service with a setting of its own may pass the one file to trust, or False to check nothing.
    """
    if verify is False:
        return _unverified_context()
    return _context(_authorities() if verify is True else (("The certificate setting", verify),))


def import_aiohttp_quickly() -> None:
    """Import aiohttp without the certificate bundle that it would parse twice, in a tenth of a small run.

    That bundle goes into its default contexts, which we never use. Call this only before any thread has
    started, and only if none of the user's code will run, since that code might use them.
    """
    os.putenv("SSL_CERT_FILE", os.devnull)
    try:
        import_module("aiohttp")
    finally:
        if "SSL_CERT_FILE" in os.environ:
            os.putenv("SSL_CERT_FILE", os.environ["SSL_CERT_FILE"])
        else:
            os.unsetenv("SSL_CERT_FILE")


def aws_client(service: str, *, region: str | None = None, endpoint: str | None = None, **config: Any) -> Any:
    """Make a boto3 client that follows the policy. `config` holds options of botocore's Config. It blocks."""
    from urllib.request import getproxies_environment

    import boto3
    import botocore.session
    from botocore import UNSIGNED
    from botocore.config import Config

    # A new session, since the default one is not safe to share between threads.
    core = botocore.session.get_session()
    authorities = _authorities()
    if in_profile := core.get_scoped_config().get("ca_bundle"):
        authorities += (("The AWS profile's ca_bundle", in_profile),)
    bundle = _bundle_file(authorities)
    # Set on the session, it also holds for the calls that fetch a role's credentials.
    core.set_config_variable("ca_bundle", bundle)
    session: Any = boto3.Session(botocore_session=core, region_name=region)

    def proxies(service: str, endpoint: str | None) -> dict[str, Any]:
        proxy = None
        if getproxies_environment():
            # Only a client can say which address its region and settings lead to.
            probe = session.client(service, endpoint_url=endpoint, config=Config(signature_version=UNSIGNED))
            proxy = proxy_for(URL(probe.meta.endpoint_url))
        return {
            "proxies": {"http": str(proxy), "https": str(proxy)} if proxy else {},
            "proxies_config": {"proxy_ca_bundle": bundle} if proxy and proxy.scheme == "https" else None,
        }

    own = proxies(service, endpoint)
    # botocore makes the client that fetches a role's credentials itself, from the session's defaults.
    core.set_default_client_config(Config(**proxies("sts", None)))
    return session.client(service, endpoint_url=endpoint, config=Config(**config, **own))


Authorities = tuple[tuple[str, str], ...]
"""Files and folders of trusted certificates, each after the name of the setting that gave it."""


def _authorities() -> Authorities:
    named = [
        (name, path) for name in CA_VARIABLES for path in os.environ.get(name, "").split(os.pathsep) if path
    ]
    return (("The system's certificate store", _system_store()), *named)


@cache
def _system_store() -> str:
    paths = ssl.get_default_verify_paths()
    # A folder comes first because it is read on demand, while parsing a whole bundle delays start-up.
    if any(Path(paths.openssl_capath).glob(_HASHED_NAMES)):
        return paths.openssl_capath
    if Path(paths.openssl_cafile).is_file():
        return paths.openssl_cafile
    import certifi

    return certifi.where()


@cache
def _context(authorities: Authorities) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Companies often hand out the authority that issues their certificates, and not its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for setting, path in authorities:
        try:
            context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path, None)))
        except OSError as error:
            cause = (
                "it holds no certificate in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise InvalidInput(
                f"{setting} names {path}, whose certificates cannot be loaded: {cause}. Correct it."
            ) from None
    return context


@cache
def _unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


@cache
def _bundle_file(authorities: Authorities) -> str:
    """Join the certificates into one file, since botocore takes a single path and no context."""
    _context(authorities)
    with tempfile.NamedTemporaryFile(prefix="evals-ca-", suffix=".pem", delete=False) as bundle:
        atexit.register(Path(bundle.name).unlink, missing_ok=True)
        for path in (Path(path) for _, path in authorities):
            for file in filter(Path.is_file, path.glob(_HASHED_NAMES)) if path.is_dir() else [path]:
                bundle.write(file.read_bytes() + b"\n")
    return bundle.name

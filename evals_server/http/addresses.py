"""Decides which addresses may be called. They are parsed as the HTTP client will parse them."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from evals_server.core import limits

LINK_LOCAL = "link-local addresses are refused, because clouds serve credentials there"

# AWS serves instance and pod credentials here over IPv6, outside the link-local range.
_AWS_CREDENTIALS = ip_network("fd00:ec2::/32")


def origin(url: str) -> str:
    parsed = URL(url)
    host = parsed.raw_host or ""
    return f"{parsed.scheme}://{f'[{host}]' if ':' in host else host}:{parsed.port}"


def check_url(url: str) -> None:
    """Raise ValueError for a bad address. The message never quotes it: it may hold a key."""
    if len(url) > limits.URL_CHARS:
        raise ValueError(f"the address is longer than {limits.URL_CHARS:,} characters. Use a shorter one.")
    if " " in url or not url.isprintable():
        raise ValueError("the address holds a space or a control character. Remove or percent-encode it.")
    try:
        parsed = URL(url)
        host = parsed.raw_host
    except (ValueError, IndexError):
        raise ValueError("the address's host or port is malformed. Write http://HOST:PORT/PATH.") from None
    if parsed.scheme not in ("http", "https") or not host:
        raise ValueError("the address must start with http:// or https:// and name a host.")
    if is_link_local(host):
        raise ValueError(f"{LINK_LOCAL}. Use the service's own address.")


def is_link_local(host: str) -> bool:
    """Tell whether an IP address is link-local. What a name resolves to is checked when connecting."""
    address = literal_address(host)
    return address is not None and (address.is_link_local or address in _AWS_CREDENTIALS)


def host_allowed(url: str, allowed_hosts: Sequence[str]) -> bool:
    """Match an address against entries such as `host`, `host:port` and `*.example.com` (subdomains only)."""
    try:
        parsed = URL(url)
    except ValueError:
        return False
    return any(host_matches(entry.strip(), parsed) for entry in allowed_hosts)


def host_matches(entry: str, url: URL) -> bool:
    try:
        allowed = URL("//" + entry.removeprefix("*."))
    except ValueError:
        return False
    if not allowed.raw_host or not url.raw_host or allowed.explicit_port not in (None, url.port):
        return False
    if entry.startswith("*."):
        return url.raw_host.endswith("." + allowed.raw_host)
    return url.raw_host == allowed.raw_host


def literal_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        # Resolvers also read forms such as 0x7f.1 and 2130706433, and so does inet_aton.
        address = ip_address(host.partition("%")[0] if ":" in host else socket.inet_aton(host.rstrip(".")))
    except (ValueError, OSError):
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address

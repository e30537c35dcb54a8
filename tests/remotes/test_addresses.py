import socket
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from evals_server.http.addresses import check_url, host_allowed, origin
from evals_server.http.endpoint import guarded_socket
from evals_server.http.network import proxy_for


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("HTTP://App.Example/a?b", "http://app.example:80"),
        ("https://me:pw@app.example", "https://app.example:443"),
        ("http://[::1]:81/", "http://[::1]:81"),
    ],
)
def test_origin(url, expected):
    assert origin(url) == expected


@pytest.mark.parametrize(
    "host",
    ["169.254.0.1", "[fe80::1]", "[::ffff:169.254.0.1]", "0xa9fe0001", "2851995649", "[fd00:ec2::1]"],
)
def test_link_local_is_refused_in_any_notation(host):
    with pytest.raises(ValueError, match="link-local"):
        check_url(f"http://{host}/")


def test_a_name_that_resolves_to_link_local_gets_no_socket():
    with pytest.raises(OSError, match="link-local"):
        guarded_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", ("169.254.0.1", 80)))


@pytest.mark.parametrize(
    "url", ["", "app:80", "ftp://app", "http://", "http://a:99999", "http://a/\n", "http://["]
)
def test_malformed_addresses_are_refused(url):
    with pytest.raises(ValueError, match="the address"):
        check_url(url)


@given(st.text("ab1.:@[]/\\%#?é-", max_size=20))
def test_an_accepted_address_has_an_origin(rest):
    accepted = False
    with suppress(ValueError):
        check_url(f"http://{rest}")
        accepted = True
    assert not accepted or origin(f"http://{rest}").startswith("http://")


@pytest.mark.parametrize(
    ("url", "entry", "allowed"),
    [
        ("http://APP:81", "app", True),
        ("https://app", "app:443", True),
        ("http://app:81", "app:80", False),
        ("http://a.b.example.com", "*.example.com", True),
        ("http://example.com", "*.example.com", False),
        ("http://badexample.com", "*.example.com", False),
        ("http://app@other", "app", False),
        ("http://app.other", "app", False),
        ("http://[::1]:81", "[::1]:81", True),
        ("http://app", "", False),
    ],
)
def test_host_allowed(url, entry, allowed):
    assert host_allowed(url, [entry]) is allowed


@pytest.mark.parametrize(
    ("url", "no_proxy", "proxied"),
    [
        ("http://app.example", "", True),
        ("https://app.example", "", False),
        ("http://app.example", "other, .example", False),
        ("http://app.example", "pp.example", True),
        ("http://app.example", "*", False),
        ("http://10.1.2.3", "10.0.0.0/8", False),
        ("http://localhost:8000", "", False),
        ("http://127.0.0.1:8000", "", False),
    ],
)
def test_proxy_variables(monkeypatch, url, no_proxy, proxied):
    monkeypatch.setenv("HTTP_PROXY", "proxy:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(URL(url)) == (URL("http://proxy:3128") if proxied else None)

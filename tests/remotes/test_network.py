"""Every client follows the same variables for proxies and certificates."""

import asyncio
import json
import os
import re
import ssl

import pytest
from aiohttp import web
from yarl import URL

from evals_server.core.errors import InvalidInput, Unavailable
from evals_server.http.network import CA_VARIABLES, aws_client, proxy_for, tls_context
from evals_server.http.rest import Rest
from tests.support.gates import QuizApp, quiz_suite
from tests.support.github import FakeGitHub
from tests.support.judges import ScriptedJudge


@pytest.fixture(autouse=True)
def _only_the_systems_authorities():
    for name in CA_VARIABLES:
        os.environ.pop(name, None)


@pytest.fixture
def authority(tmp_path):
    import trustme

    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


@pytest.fixture(scope="module")
def proxy_url(tmp_path_factory):
    from tests.support.company_network import run_proxy

    with run_proxy(tmp_path_factory.mktemp("proxy")) as url:
        yield url


async def hello(request):
    return web.json_response({"answer": "hello"})


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_whole_gate_works_through_a_proxy_and_a_private_authority(
    variable, evals, http_app, mlflow_url, s3_server, s3_bucket, proxy_url, authority, tmp_path
):
    from tests.support.company_network import behind_tls

    github, judge = FakeGitHub(), ScriptedJudge()
    sha = github.commit("acme/shop")
    rows = json.dumps({"input": "q1", "expected": "a1."})
    s3_server.client.put_object(Bucket=s3_bucket, Key="rows.jsonl", Body=rows.encode())
    handlers = {"main": QuizApp().handler, "preview": QuizApp().handler}
    handlers |= {"judge": judge.handle, "github": github.handle}
    services = {name: await http_app(handler) for name, handler in handlers.items()}
    services |= {"mlflow": mlflow_url, "s3": s3_server.url}

    async with behind_tls(authority, services) as (urls, called):
        suite = quiz_suite(
            urls["main"],
            dataset={"path": f"s3://{s3_bucket}/rows.jsonl"},
            scorers=["contains", "safety"],
            top={"judge": {"url": f"{urls['judge']}/v1", "model": "judge"}},
        )
        (tmp_path / "suites.yaml").write_text(suite)
        os.environ.update(
            {variable: str(tmp_path / "ca.pem")},
            HTTPS_PROXY=proxy_url,
            NO_PROXY="127.0.0.1,fd00::/8,.internal",
            AWS_ENDPOINT_URL_S3=urls["s3"],
            MLFLOW_TRACKING_URI=urls["mlflow"],
            GITHUB_API_URL=urls["github"],
            GITHUB_TOKEN=github.token,
        )
        build = ("--candidate", urls["preview"], "--repo", "acme/shop", "--commit", sha)
        outcome = await evals("gate", "suites.yaml", *build)

    assert outcome.code == 0, outcome
    assert re.findall(r"Reported +(\w+)", outcome.out) == ["mlflow", "github"], outcome.out
    assert called == set(services)
    assert github.states(sha)[-1] == "success"
    assert "proxy-pass" not in outcome.out + outcome.err


@pytest.mark.slow
async def test_an_unknown_authority_is_refused_with_the_variable_to_set(
    evals, http_app, proxy_url, authority, tmp_path
):
    from tests.support.company_network import behind_tls

    os.environ["HTTPS_PROXY"] = proxy_url
    async with behind_tls(authority, {"app": await http_app(hello)}) as (urls, called):
        (tmp_path / "suites.yaml").write_text(quiz_suite(urls["app"], 1))
        outcome = await evals("run", "suites.yaml")
        with pytest.raises(Unavailable, match="SSL_CERT_FILE"):
            async with Rest("The service", urls["app"]) as service:
                await service.request("GET")

    assert "SSL_CERT_FILE" in outcome.out
    assert not called


async def test_loopback_is_called_directly_whatever_no_proxy_holds(http_app):
    async def refuse(request):
        return web.Response(status=403)

    os.environ.update(HTTP_PROXY=await http_app(refuse), NO_PROXY="fd00::/8, 10.0.0.0/8")

    async with Rest("The service", await http_app(hello)) as service:
        assert await service.json("GET", "/") == {"answer": "hello"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("endpoint", "proxied"),
    [("http://127.0.0.1:9000", False), ("http://10.1.2.3:9000", False), ("http://s3.corp.test", True)],
)
async def test_aws_clients_read_no_proxy_as_the_others_do(endpoint, proxied):
    os.environ.update(ALL_PROXY="http://proxy.corp.test:3128", NO_PROXY="10.0.0.0/8")

    client = await asyncio.to_thread(aws_client, "s3", endpoint=endpoint)

    assert client.meta.config.proxies.get("http") == ("http://proxy.corp.test:3128" if proxied else None)


@pytest.mark.slow
async def test_a_roles_credentials_are_fetched_by_the_same_policy(http_app, tmp_path):
    async def refuse(request):
        return web.Response(status=403)

    async def sts(request):
        fields = {"AccessKeyId": "role-key", "SecretAccessKey": "s", "SessionToken": "t"}
        xml = "".join(f"<{k}>{v}</{k}>" for k, v in (fields | {"Expiration": "2099-01-01T00:00:00Z"}).items())
        result = f"<AssumeRoleWithWebIdentityResult><Credentials>{xml}</Credentials>"
        return web.Response(text=f"<Response>{result}</AssumeRoleWithWebIdentityResult></Response>")

    (tmp_path / "token").write_text("the-pods-token")
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ.update(
        AWS_ROLE_ARN="arn:aws:iam::123456789012:role/evals",
        AWS_WEB_IDENTITY_TOKEN_FILE=str(tmp_path / "token"),
        AWS_ENDPOINT_URL_STS=await http_app(sts),
        HTTP_PROXY=await http_app(refuse),
    )
    client = await asyncio.to_thread(aws_client, "s3", endpoint="http://127.0.0.1:9")

    assert "role-key" in await asyncio.to_thread(client.generate_presigned_url, "list_buckets")


@pytest.mark.slow
async def test_a_services_own_certificate_setting_leaves_the_proxys_alone(authority, tmp_path):
    import trustme

    trustme.CA().cert_pem.write_to_path(own := tmp_path / "own.pem")
    authority.issue_cert("127.0.0.1").configure_cert(
        tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    )
    runner = web.ServerRunner(web.Server(hello, access_log=None), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    os.environ.update(
        HTTP_PROXY=f"https://127.0.0.1:{runner.addresses[0][1]}", SSL_CERT_FILE=str(tmp_path / "ca.pem")
    )
    try:
        async with Rest("The service", "http://mlflow.corp.test", verify=str(own)) as service:
            assert await service.json("GET", "/") == {"answer": "hello"}
    finally:
        await runner.cleanup()


def test_a_link_local_address_is_never_given_to_a_proxy():
    os.environ["HTTP_PROXY"] = "http://proxy.corp.test:3128"

    assert proxy_for(URL("http://169.254.7.7")) is None


@pytest.mark.slow
@pytest.mark.parametrize("variable", sorted(set(CA_VARIABLES) - {"SSL_CERT_DIR"}))
def test_each_variable_adds_an_authority(variable, authority, tmp_path):
    os.environ[variable] = str(tmp_path / "ca.pem")

    trusted = tls_context().get_ca_certs(binary_form=True)

    assert ssl.PEM_cert_to_DER_cert(authority.cert_pem.bytes().decode()) in trusted


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("hello", "no certificate in PEM")])
def test_a_bad_certificate_file_is_refused_by_its_variable(content, cause, tmp_path):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    os.environ["REQUESTS_CA_BUNDLE"] = str(tmp_path / "ca.pem")

    with pytest.raises(InvalidInput, match=f"REQUESTS_CA_BUNDLE names .*{cause}"):
        tls_context()

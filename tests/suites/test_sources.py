"""A file means the same wherever it is kept, and an app's files reach its gate."""

import pytest

from evals_api.v1.results_pb2 import VERDICT_FAIL, VERDICT_WARN, Deployment
from evals_server.config.app_files import GOLDEN_PATH, SETTINGS_PATH
from evals_server.config.suite_rows import dataset_sha256, load_rows
from evals_server.config.suites import GitHubSettings
from evals_server.datasets.files import parse_dataset
from evals_server.datasets.folder import open_folder
from evals_server.datasets.rows import row_to_json
from evals_server.datasets.s3 import Bucket
from evals_server.jobs.rows import candidate_files
from tests.support.gates import QuizApp, gate, quiz_suite
from tests.support.github import FakeGitHub

CLEAN = '{"input": "Café?", "expected": "Zürich", "area": "travel"}\n{"input": "Again?"}\n'
SAVED = ("\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n").encode()
SUITE = 'suites: [{name: a, target: {type: seagit-rag, url: "http://127.0.0.1:9"}, dataset: "${DATASET}"}]'


async def test_disk_s3_and_github_give_the_same_rows_and_fingerprint(
    load_suites, tmp_path, s3_bucket, http_app
):
    (tmp_path / GOLDEN_PATH).parent.mkdir(parents=True)
    (tmp_path / GOLDEN_PATH).write_bytes(SAVED)
    Bucket(s3_bucket).update("golden.jsonl", 1000, lambda current: SAVED)
    github = FakeGitHub()
    deployment = Deployment(repository="acme/shop", commit=github.commit("acme/shop", {GOLDEN_PATH: SAVED}))
    settings = GitHubSettings(api_url=await http_app(github.handle), token=github.token)

    found = [(await candidate_files(settings, folder, deployment)).rows for folder in ("", str(tmp_path))]
    for path in (GOLDEN_PATH, f"s3://{s3_bucket}/golden.jsonl"):
        found.append(await load_rows(load_suites(SUITE, DATASET=path).suite(), open_folder(tmp_path)))

    clean = parse_dataset(CLEAN.encode(), "clean.jsonl")
    assert [list(map(row_to_json, rows)) for rows in found] == [list(map(row_to_json, clean))] * 4
    assert set(map(dataset_sha256, found)) == {dataset_sha256(clean)}


MEAN = {"contains": {"min": 0.8}}
SHARED = {"contains[source=shared]": {"min": 0.8}, "rows[source=shared]": {"min": 1}}


@pytest.mark.parametrize(
    ("floor", "written", "verdict"),
    [
        pytest.param(MEAN, "", VERDICT_FAIL, id="easy-questions-do-not-lift-the-suites-mean"),
        pytest.param(
            {"contains": {"min": 0.5}}, "thresholds: {contains: {min: 0.9}}", VERDICT_WARN, id="its-own-mean"
        ),
        pytest.param(MEAN, "thresholds: {contains: {min: 0.95}}", VERDICT_FAIL, id="stricter"),
        pytest.param(MEAN, "model: ${HOME}", VERDICT_FAIL, id="invalid"),
        pytest.param(SHARED, "", VERDICT_FAIL, id="easy-questions-do-not-hide-shared-ones"),
        pytest.param(SHARED, "include_shared: false", VERDICT_FAIL, id="shared-ones-cannot-be-dropped"),
    ],
)
async def test_an_apps_files_at_its_commit_shape_its_gate(services, http_app, floor, written, verdict):
    easy = "".join(f'{{"input": "q{n}", "expected": "a{n}", "source": "shared"}}\n' for n in range(2, 10))
    github = FakeGitHub()
    commit = github.commit("acme/shop", {SETTINGS_PATH: written, GOLDEN_PATH: easy})
    top = {"github": {"api_url": await http_app(github.handle), "token": github.token, "status": False}}
    url = await http_app(QuizApp(wrong=[0]).handler)
    svc = await services(quiz_suite(url, rows=2, thresholds=floor, top=top))

    # With an instance and no main, only limits apply, so the best verdict is warn.
    result = await gate(svc, url, candidate={"instance": "shop", "repository": "acme/shop", "commit": commit})

    assert result.verdict == verdict

"""Runs both demo apps and the real server in a temporary folder, apart from the user's own settings."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from evals_api.v1.gate_pb2 import EvaluateRequest
from evals_api.v1.results_pb2 import Deployment
from evals_server.api.server import Server, ServerOptions, running_server
from evals_server.config.loading import load_config
from evals_server.demo.apps import CANDIDATE_CHUNK_WORDS, MAIN_CHUNK_WORDS, MAIN_PORT, bundled, serving_app

_INSTANCE = "helpdesk"
_MAIN_VERSION = "v1.0"
# With these, the demo would write to the user's database, bucket, MLflow or platform.
_OUR_SETTINGS = (
    "DATASET_",
    "EVALS_",
    "GATE_",
    "GITHUB_",
    "JUDGE_",
    "MLFLOW_",
    "ONLINE_",
    "RECIF_",
    "SEAGIT_",
)


@dataclass(frozen=True, slots=True)
class Demo:
    server: Server
    main_url: str
    candidate_url: str

    def request(self, version: str) -> EvaluateRequest:
        return EvaluateRequest(
            candidate=Deployment(url=self.candidate_url, commit=version, instance=_INSTANCE),
            main=Deployment(url=self.main_url, commit=_MAIN_VERSION),
        )

    def dialog_link(self, version: str) -> str:
        """Return a link that opens the Promote dialog and starts a gate on this version."""
        query = {
            "instance": _INSTANCE,
            "commit": version,
            "url": self.candidate_url,
            "main_url": self.main_url,
            "main_commit": _MAIN_VERSION,
            "start": 1,
        }
        return f"{self.server.http_url}/ui/promote?{urlencode(query, safe=':/')}#token={self.server.token}"


@asynccontextmanager
async def running_demo(*, http_port: int, pause: float) -> AsyncIterator[Demo]:
    with TemporaryDirectory(prefix="evals-demo-") as name, _own_environment(Path(name, "home")):
        async with (
            serving_app(MAIN_CHUNK_WORDS, pause=pause) as main_url,
            serving_app(CANDIDATE_CHUNK_WORDS, pause=pause) as candidate_url,
        ):
            config = load_config(_write_suite(Path(name), main_url))
            options = ServerOptions(grpc_port=0, http_port=http_port, grace=0.2)
            async with running_server(config, options, durable=False) as server:
                yield Demo(server, main_url, candidate_url)


def _write_suite(folder: Path, main_url: str) -> Path:
    (folder / "questions.jsonl").write_text(bundled("questions.jsonl"), encoding="utf-8")
    path = folder / "suites.yaml"
    path.write_text(bundled(path.name).replace(f"http://127.0.0.1:{MAIN_PORT}", main_url), encoding="utf-8")
    return path


@contextmanager
def _own_environment(home: Path) -> Iterator[None]:
    names = [name for name in os.environ if name.startswith(_OUR_SETTINGS) or name.lower().endswith("_proxy")]
    hidden = {name: os.environ.pop(name) for name in names}
    os.environ["EVALS_HOME"] = str(home)
    try:
        yield
    finally:
        del os.environ["EVALS_HOME"]
        os.environ.update(hidden)

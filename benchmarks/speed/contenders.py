"""Who is timed: what each needs installed, and the command that does a job."""

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.peers.job import PATTERN, ROWS_FILE, RUBRIC, Job
from benchmarks.speed import install
from benchmarks.speed.workloads import EARLIER, FASTEST_PEER, FLOOR, OURS, Workload


@dataclass(frozen=True, kw_only=True)
class Contender:
    name: str
    title: str
    package: str
    env: Mapping[str, str] = field(default_factory=dict)
    slow: bool = False
    """A slow contender is timed once, and stopped at the time cap."""

    @property
    def version(self) -> str:
        return metadata.version(self.package)

    def install(self) -> None:
        """Makes the contender ready to run. Those in our own environment already are."""

    def prepare(self, workload: Workload, job: Job, folder: Path) -> list[str]:
        """Writes any configuration into `folder`, and returns the command to time there."""
        raise NotImplementedError


class Evals(Contender):
    """This product, with its default settings, storing its results."""

    def prepare(self, workload: Workload, job: Job, folder: Path) -> list[str]:
        # JSON is YAML.
        (folder / "suites.yaml").write_text(json.dumps(self._suite_file(workload, job), indent=2))
        evals = str(Path(sys.executable).with_name("evals"))
        if not workload.gate:
            return [evals, "run", "suites.yaml"]
        candidate, main = job.app_urls
        commits = ["--commit", f"{workload.behaviour.commit:c<40}", "--main-commit", "a" * 40]
        return [evals, "gate", "suites.yaml", "--candidate", candidate, "--main", main, *commits]

    @staticmethod
    def _suite_file(workload: Workload, job: Job) -> dict[str, Any]:
        scorers: list[Any] = ["contains", {"regex": {"pattern": PATTERN}}]
        metrics = ["contains", "regex"]
        settings = {}
        if job.judge_url:
            scorers.append({"judge": {"rubric": RUBRIC, "name": "correct"}})
            metrics.append("correct")
            settings["judge"] = {
                "type": "openai-chat",
                "url": job.judge_url,
                "model": "stub",
                "concurrency": job.concurrency,
            }
        limit = {"min": 0.99, "tolerance": 0.01} if workload.gate else {"min": 1}
        suite = {
            "name": "speed",
            "target": {
                "type": "http-json",
                "url": job.app_urls[-1],
                "request": {"question": "{{input}}"},
                "answer_path": "$.answer",
                "concurrency": job.concurrency,
            },
            "dataset": {"path": ROWS_FILE},
            "scorers": scorers,
            "thresholds": {**dict.fromkeys(metrics, limit), "errors": {"max": 0}},
        }
        return {"suites": [suite], **settings}


class Floor(Contender):
    def prepare(self, workload: Workload, job: Job, folder: Path) -> list[str]:
        return [sys.executable, "-m", "benchmarks.peers.bare_loop"]


@dataclass(frozen=True, kw_only=True)
class Peer(Contender):
    pinned: str

    @property
    def version(self) -> str:
        return self.pinned

    @property
    def home(self) -> Path:
        return install.CACHE / f"{self.package}-{self.pinned}"

    def install(self) -> None:
        finished = self.home / "installed"
        if not finished.exists():
            print(f"Installing {self.title} {self.pinned} in {self.home}", file=sys.stderr)
            self._fetch()
            finished.touch()

    def _fetch(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class PythonPeer(Peer):
    module: str

    def _fetch(self) -> None:
        install.python_package(self.package, self.pinned, self.home)

    def prepare(self, workload: Workload, job: Job, folder: Path) -> list[str]:
        return [str(self.home / "bin" / "python"), "-m", f"benchmarks.peers.{self.module}"]


class EarlierRelease(Peer, Evals):
    """This product at another commit, on today's dependencies."""

    @classmethod
    def at(cls, revision: str) -> "EarlierRelease":
        commit = install.commit_of(revision)
        release = cls(name=EARLIER, title=f"evals at {revision}", package="evals-server", pinned=commit)
        source = os.pathsep.join(map(str, (release.home, release.home / "clients" / "python")))
        return replace(release, env={"PYTHONPATH": source})

    def _fetch(self) -> None:
        install.own_source(self.pinned, self.home)


class Promptfoo(Peer):
    def _fetch(self) -> None:
        install.node_package(self.package, self.pinned, self.home)

    def prepare(self, workload: Workload, job: Job, folder: Path) -> list[str]:
        provider = {
            "method": "POST",
            "headers": {"Content-Type": "application/json"},
            "body": {"question": "{{prompt}}"},
            "transformResponse": "json.answer",
        }
        checks = [{"type": "icontains", "value": "{{expected}}"}, {"type": "regex", "value": PATTERN}]
        urls = job.app_urls
        if workload.gate:
            # Its cache goes by address, so each commit needs its own. Otherwise the candidate is never asked.
            urls = [f"{urls[0]}?commit={workload.behaviour.commit}", urls[1]]
        defaults: dict[str, Any] = {"assert": checks}
        if job.judge_url:
            checks.append({"type": "llm-rubric", "value": RUBRIC})
            judge = {"apiBaseUrl": job.judge_url.removesuffix("/chat/completions"), "apiKey": "none"}
            defaults["options"] = {"provider": {"id": "openai:chat:stub", "config": judge}}
        with (folder / ROWS_FILE).open() as lines, (folder / "tests.jsonl").open("w") as tests:
            tests.writelines(json.dumps({"vars": json.loads(line)}) + "\n" for line in lines)
        config = {
            "prompts": ["{{input}}"],
            "providers": [{"id": url, "config": provider} for url in urls],
            "defaultTest": defaults,
            "tests": "file://tests.jsonl",
        }
        (folder / "promptfooconfig.json").write_text(json.dumps(config))
        flags = ["--no-write", "--no-table", "--no-progress-bar", "--no-share"]
        flags += [] if workload.gate else ["--no-cache"]
        promptfoo = str(self.home / "node_modules" / ".bin" / "promptfoo")
        return [promptfoo, "eval", "--max-concurrency", str(job.concurrency), *flags]


CONTENDERS = {
    contender.name: contender
    for contender in (
        Evals(name=OURS, title="evals", package="evals-server"),
        Floor(name=FLOOR, title="bare aiohttp", package="aiohttp"),
        PythonPeer(
            name=FASTEST_PEER,
            title="pydantic-evals",
            package="pydantic-evals",
            pinned="2.85.0",
            module="with_pydantic_evals",
        ),
        PythonPeer(
            name="deepeval",
            title="DeepEval",
            package="deepeval",
            pinned="4.3.1",
            module="with_deepeval",
            env={"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "DEEPEVAL_DISABLE_DOTENV": "1"},
            slow=True,
        ),
        PythonPeer(
            name="inspect",
            title="Inspect AI",
            package="inspect-ai",
            pinned="0.3.299",
            module="with_inspect",
            slow=True,
        ),
        Promptfoo(
            name="promptfoo",
            title="promptfoo",
            package="promptfoo",
            pinned="0.121.20",  # The last release that runs on Node 20.
            env={
                "PROMPTFOO_DISABLE_TELEMETRY": "1",
                "PROMPTFOO_DISABLE_UPDATE": "1",
                "PROMPTFOO_DISABLE_REMOTE_GENERATION": "1",
                "PROMPTFOO_DISABLE_DEBUG_LOG": "1",
            },
            slow=True,
        ),
        PythonPeer(
            name="mlflow",
            title="MLflow",
            package="mlflow",
            pinned="3.19.0",
            module="with_mlflow",
            env={"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""},
            slow=True,
        ),
    )
}

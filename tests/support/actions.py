"""Runs action.yml as GitHub's runner would: its scripts for real, and the actions that it uses by hand."""

import os
import platform
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.programs import REPOSITORY

ACTION = yaml.safe_load((REPOSITORY / "action.yml").read_text())
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}")
_BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]


@dataclass
class Job:
    code: int = 0
    log: str = ""
    summary: str = ""
    outputs: dict = field(default_factory=dict)


def _as_if_downloaded(folder):
    """Offers this Python as one of uv's own, so that uv fetches none from GitHub."""
    system = "macos" if sys.platform == "darwin" else "linux"
    machine, libc = platform.machine().replace("arm64", "aarch64"), "gnu" if system == "linux" else "none"
    install = folder / f"cpython-{platform.python_version()}-{system}-{machine}-{libc}"
    (install / "bin").mkdir(parents=True)
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    (install / "bin" / name).symlink_to(Path(sys.base_prefix, "bin", name))
    return str(folder)


class Runner:
    """Its jobs share `cache`, which has the bytes that were saved under each key, the oldest first."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.cache = {}
        self.job_index = 0
        self._runs = 0

    def run(self, inputs, github, env=None):
        self._runs += 1
        with tempfile.TemporaryDirectory() as temp:
            self._context = {"runner.temp": temp, "github.run_id": str(self._runs), "github.run_attempt": "1"}
            self._context["strategy.job-index"] = str(self.job_index)
            self._context |= {f"github.{name}": value for name, value in github.items()}
            for name, about in ACTION["inputs"].items():
                self._context[f"inputs.{name}"] = inputs.get(name, self._fill(about.get("default", "")))
            files = {
                name: Path(temp, name) for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")
            }
            for file in files.values():
                file.touch()
            env = (
                os.environ
                | {
                    "CI": "true",
                    "UV_PYTHON_DOWNLOADS": "never",
                    "GITHUB_ACTIONS": "true",
                    "RUNNER_TEMP": temp,
                }
                | (env or {})
            )
            env |= {"GITHUB_ACTION_PATH": str(REPOSITORY)} | {name: str(file) for name, file in files.items()}

            env["UV_PYTHON_INSTALL_DIR"] = _as_if_downloaded(Path(temp, "pythons"))

            job = Job()
            for step in ACTION["runs"]["steps"]:
                condition = step.get("if", "").removeprefix("${{").removesuffix("}}")
                if (job.code and "()" not in condition) or (condition and not self._value(condition)):
                    continue
                outputs = self._use(step) if "uses" in step else self._script(step, env, files, job)
                self._context |= {f"steps.{step.get('id')}.outputs.{k}": v for k, v in outputs.items()}
            job.summary = files["GITHUB_STEP_SUMMARY"].read_text()
            job.outputs = {name: self._fill(about["value"]) for name, about in ACTION["outputs"].items()}
            return job

    def _script(self, step, env, files, job):
        files["GITHUB_OUTPUT"].write_text("")
        env = env | {name: self._fill(value) for name, value in step.get("env", {}).items()}
        env["PATH"] = os.pathsep.join([*files["GITHUB_PATH"].read_text().splitlines(), env["PATH"]])
        command = [*_BASH, self._fill(step["run"])]
        done = subprocess.run(command, cwd=self.workspace, env=env, capture_output=True, text=True)
        job.code, job.log = job.code or done.returncode, job.log + done.stdout + done.stderr
        return dict(line.split("=", 1) for line in files["GITHUB_OUTPUT"].read_text().splitlines())

    def _use(self, step):
        given = {name: self._fill(str(value)) for name, value in step["with"].items()}
        match step["uses"].partition("@")[0]:
            case "astral-sh/setup-uv":
                return {"uv-path": str(Path(sys.executable).with_name("uv"))}
            case "actions/cache/save":
                self.cache[given["key"]] = Path(given["path"]).read_bytes()
            case "actions/cache/restore":
                if found := [
                    data for key, data in self.cache.items() if key.startswith(given["restore-keys"])
                ]:
                    Path(given["path"]).parent.mkdir()
                    Path(given["path"]).write_bytes(found[-1])
            case other:
                raise NotImplementedError(other)
        return {}

    def _fill(self, text):
        return _EXPRESSION.sub(lambda found: self._value(found[1]), text)

    def _value(self, expression):
        """Knows only the operators that action.yml uses."""
        if "||" in expression:
            return next(filter(None, map(self._value, expression.split("||"))), "")
        if "&&" in expression:
            return all(map(self._value, expression.split("&&")))
        name, _, unwanted = map(str.strip, expression.partition("!="))
        if unwanted:
            return self._value(name) != unwanted.strip("'")
        return name in ("always()", "!cancelled()") or self._context.get(name, "")

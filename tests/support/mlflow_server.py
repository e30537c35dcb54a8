"""A real MLflow tracking server."""

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.support.environment import isolated_environment
from tests.support.network import free_port, responds
from tests.support.processes import running
from tests.support.programs import unavailable


@contextmanager
def run_mlflow(command: Sequence[str | Path] = (sys.executable, "-m", "mlflow")) -> Iterator[str]:
    """Yields the URL of an empty server on SQLite that also serves artifacts."""
    if importlib.util.find_spec("mlflow") is None:
        unavailable("The mlflow package is not installed. Run 'make install'.")
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryDirectory(prefix="evals-mlflow-") as folder:
        options = [
            "--host=127.0.0.1",
            f"--port={port}",
            "--workers=1",
            f"--backend-store-uri=sqlite:///{folder}/mlflow.db",
            "--serve-artifacts",
            f"--artifacts-destination={folder}/artifacts",
        ]
        environment = isolated_environment(os.environ) | {
            "PATH": f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_MODEL_CATALOG_URI": "",  # Otherwise it fetches model prices from the internet.
        }
        with running(
            [*command, "server", *options],
            log=Path(folder, "mlflow.log"),
            ready=lambda: responds(f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0"),
            timeout=240,
            env=environment,
        ):
            yield url

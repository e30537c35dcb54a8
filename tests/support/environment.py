"""An environment with none of the developer's settings, credentials or telemetry."""

import os
from collections.abc import Mapping

AWS_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing-secret",
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
}

NO_TELEMETRY = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAGAS_DO_NOT_TRACK": "true",
}

_REMOVED_PREFIXES = (
    "AWS_",
    "AZURE_",
    "DATASET_BUCKET",
    "DBOS_",
    "EVALS_",
    "GATE_",
    "GITHUB_",
    "JUDGE_",
    "KUBECONFIG",
    "KUBERNETES_",
    "MLFLOW_",
    "ONLINE_",
    "OPENAI_",
    "RECIF_",
    "SEAGIT_",
    "TARGET_",
)


def isolated_environment(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if not _is_removed(name)}
    # Many tests have an app that is down, and would each wait 8 s for it.
    return kept | AWS_SETTINGS | NO_TELEMETRY | {"EVALS_OUTAGE_WAIT": "0.05"}


def _is_removed(name: str) -> bool:
    # EVALS_TEST_* configures the tests, not the product, and xdist workers must inherit it.
    if name.startswith("EVALS_TEST_"):
        return False
    return name.startswith(_REMOVED_PREFIXES) or name.lower().endswith("_proxy")

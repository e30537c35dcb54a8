"""A client for MLflow's REST API, set up by the variables that MLflow's own client reads.

It also loads rubrics from MLflow's Prompt Registry.
"""

import base64
import os
import re
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

from evals_server.core.errors import FailedPrecondition, InvalidInput, NotFound
from evals_server.core.secrets import public_url, register_secret
from evals_server.core.text import one_line
from evals_server.http.failures import TryAgain
from evals_server.http.rest import Refused, Reply, Rest

V2 = "/api/2.0/mlflow"
V3 = "/api/3.0/mlflow"
OLDEST_FOR_REPORTS = (2, 4)
OLDEST_FOR_TRACES = (3, 2)
_REFERENCE = re.compile(r"prompts:/([^/@]+)/([0-9]{1,9})")
_VARIABLE = re.compile(r"\{\{\s*[A-Za-z_][\w.]*\s*\}\}|\{%")


def tracking_uri(environ: Mapping[str, str] = os.environ) -> str:
    return environ.get("MLFLOW_TRACKING_URI", "").strip()


class Mlflow(Rest):
    def __init__(self, environ: Mapping[str, str] = os.environ, *, patience: float = 10) -> None:
        url = tracking_uri(environ)
        if not url:
            raise FailedPrecondition(
                "MLFLOW_TRACKING_URI is not set. Set it to your MLflow server's address."
            )
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidInput(
                "MLFLOW_TRACKING_URI must start with http:// or https://. "
                "To use a local store, serve it with `mlflow server`."
            )
        insecure = environ.get("MLFLOW_TRACKING_INSECURE_TLS", "").lower() in ("true", "1")
        verify = environ.get("MLFLOW_TRACKING_SERVER_CERT_PATH") or not insecure
        headers = _credentials(url, environ)
        if workspace := environ.get("MLFLOW_WORKSPACE"):
            headers["X-MLFLOW-WORKSPACE"] = workspace
        super().__init__("MLflow", public_url(url), headers=headers, verify=verify, patience=patience)

    async def find_experiment(self, name: str) -> str | None:
        """Return the id of the experiment with this name, or None if there is none."""
        try:
            reply = await self.json("GET", f"{V2}/experiments/get-by-name", params={"experiment_name": name})
        except Refused as refusal:
            if has_code(refusal, "RESOURCE_DOES_NOT_EXIST"):
                return None
            raise
        experiment = reply.get("experiment") or {}
        if experiment.get("lifecycle_stage") == "deleted":
            raise FailedPrecondition(f"The experiment {name!r} is deleted in {self.where}. Restore it there.")
        if "experiment_id" not in experiment:
            raise FailedPrecondition(f"{self.where} does not answer as MLflow. Check MLFLOW_TRACKING_URI.")
        return str(experiment["experiment_id"])

    async def require(self, oldest: tuple[int, int], feature: str) -> str:
        """Return the server's version, and refuse one that is too old for a feature.

        Behind a gateway that passes on only the API, the version is unknown and empty.
        """
        try:
            version = one_line(
                (await self.request("GET", "/version", limit=40)).body.decode(errors="replace"), 40
            )
        except Refused:
            return ""
        if not (numbers := re.match(r"([0-9]+)\.([0-9]+)", version)):
            return ""
        if (int(numbers[1]), int(numbers[2])) < oldest:
            raise FailedPrecondition(
                f"{self.where} is version {version}. {feature} need MLflow {oldest[0]}.{oldest[1]} or later. "
                "Upgrade that server."
            )
        return version

    def failure(self, reply: Reply) -> TryAgain | Refused:
        if reply.status == 403 and "host header" in reply.message.lower():
            advice = "Add this host and port to MLFLOW_SERVER_ALLOWED_HOSTS on the MLflow server."
        elif reply.status in (401, 403):
            advice = "Check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        else:
            return super().failure(reply)
        return Refused(self.describe(reply, advice), reply)


def has_code(refusal: Refused, error_code: str) -> bool:
    """Tell whether MLflow itself gave this error. A proxy in front of it uses the same statuses."""
    return f'"{error_code}"'.encode() in refusal.reply.body


def _credentials(url: str, environ: Mapping[str, str]) -> dict[str, str]:
    try:
        address = urlsplit(url)
    except ValueError:
        raise InvalidInput("MLFLOW_TRACKING_URI is not an address. Write it as http://host:port.") from None
    user = environ.get("MLFLOW_TRACKING_USERNAME") or unquote(address.username or "")
    password = environ.get("MLFLOW_TRACKING_PASSWORD") or unquote(address.password or "")
    if user and password:
        register_secret(password)
        scheme, secret = "Basic", base64.b64encode(f"{user}:{password}".encode()).decode()
    else:
        scheme, secret = "Bearer", environ.get("MLFLOW_TRACKING_TOKEN", "").strip()
    register_secret(secret)
    return {"Authorization": f"{scheme} {secret}"} if secret else {}


async def load_prompt(reference: str) -> str:
    """Return the text of a prompt version, which is named as in `prompts:/name/3`."""
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InvalidInput(
            f"rubric_ref {reference!r} must be written as prompts:/name/3. An alias could move, "
            "and change scores without a change to the suite."
        )
    query = {"name": match[1], "version": match[2]}
    async with Mlflow() as mlflow:
        try:
            reply = await mlflow.json("GET", f"{V2}/model-versions/get", params=query)
        except Refused as refusal:
            if has_code(refusal, "RESOURCE_DOES_NOT_EXIST"):
                raise NotFound(f"{mlflow.where} has no {reference}. Check its name and version.") from None
            raise
    tags = {tag["key"]: tag.get("value", "") for tag in reply.get("model_version", {}).get("tags", [])}
    text: str = tags.get("mlflow.prompt.text", "")
    if not text.strip() or tags.get("_mlflow_prompt_type", "text") != "text":
        raise InvalidInput(f"{reference} is not a text prompt. Register the rubric as plain text.")
    if variable := _VARIABLE.search(text):
        raise InvalidInput(
            f"{reference} holds {variable[0]}, which nothing would fill in. Register a version without "
            "variables: the judge is shown the question and the answer anyway."
        )
    return text

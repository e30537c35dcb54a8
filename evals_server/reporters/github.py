"""Shows a gate as the status `seagit/evals` on the candidate's commit."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from evals_api.v1 import results_pb2 as pb
from evals_server.core.secrets import redact
from evals_server.core.text import one_line
from evals_server.core.wire import Subject, has_ended, is_for_release, runs_of
from evals_server.integrations.github import Credentials, GitHub
from evals_server.reporters.base import ReportContent

CONTEXT = "seagit/evals"

_DESCRIPTION_CHARS = 140
_HELD_BACK = "This gate passed, but another gate of the commit did not"
_CLOCK_SKEW = timedelta(seconds=30)
_OUTCOMES = {
    pb.VERDICT_PASS: ("success", "Passed"),
    pb.VERDICT_WARN: ("success", "Passed with a warning"),
    pb.VERDICT_FAIL: ("failure", "Failed"),
}


class GitHubReporter:
    name = "github"
    per_commit = releases = True

    def __init__(self, api_url: str, token: Credentials) -> None:
        self._api_url = api_url
        self._token = token

    def wants(self, subject: Subject) -> bool:
        deployment = runs_of(subject)[0].deployment
        return is_for_release(subject) and bool(deployment.repository and deployment.commit)

    async def send(self, content: ReportContent) -> str:
        subject = content.subject
        deployment = runs_of(subject)[0].deployment
        status = status_of(subject)
        if content.link:
            status["target_url"] = content.link
        async with GitHub(self._api_url, self._token, deployment.repository) as github:
            sha = await github.full_sha(deployment.commit)

            async def post_if_news() -> None:
                shown, sent = await github.latest_status(sha, CONTEXT), status
                if shown and status["state"] == "success":
                    history = await github.status_history(sha, CONTEXT)
                    if _another_gate_failed(content, history):
                        sent = status | {"state": "failure", "description": _signed(_HELD_BACK, subject)}
                if _is_news(subject, sent, shown):
                    await github.post_status(sha, sent)

            await github.persist(post_if_news)
        return ""


def status_of(subject: Subject) -> dict[str, str]:
    state, text = _OUTCOMES.get(subject.verdict, ("error", "Could not evaluate"))
    if not has_ended(subject):
        state, text = "pending", _running_text(subject)
    elif subject.state == pb.STATE_CANCELLED:
        text = "Cancelled"
    # Why a gate could not run may quote an app's reply or a line of a dataset, and statuses can be public.
    elif subject.reasons and (state != "error" or subject.reasons[0].metric):
        text = f"{text}: {subject.reasons[0].message}"
    return {"state": state, "context": CONTEXT, "description": _signed(text, subject)}


def _running_text(subject: Subject) -> str:
    instance = runs_of(subject)[0].deployment.instance
    return f"Evaluating {instance} with {subject.suite}" if instance else f"Evaluating with {subject.suite}"


def _signed(text: str, subject: Subject) -> str:
    # GitHub refuses characters of four bytes.
    text = "".join(c if c.isprintable() and c <= "\uffff" else " " for c in redact(text))
    signature = f" ({subject.id})"
    return one_line(text, _DESCRIPTION_CHARS - len(signature)) + signature


def _another_gate_failed(content: ReportContent, history: Sequence[Mapping[str, Any]]) -> bool:
    """Tell whether the last result of another suite or instance, gated with another database, was bad.

    Such gates are known only from the commit's statuses, in which each first says what it evaluates.
    """
    evaluating: dict[str, str] = {}
    failed: dict[str, bool] = {}
    for status in history:
        if not (signed := re.fullmatch(r"(.*) \((\w+)\)", status.get("description") or "")):
            continue
        text, gate_id = signed.groups()
        if status["state"] == "pending":
            evaluating[gate_id] = text
        elif gate_id in evaluating and text != "Cancelled":
            passed = status["state"] == "success" or text == _HELD_BACK
            failed[evaluating[gate_id]] = not passed and gate_id not in content.weighed
    own = _signed(_running_text(content.subject), content.subject).rpartition(" (")[0]
    return any(is_bad for what, is_bad in failed.items() if what != own)


def _is_news(subject: Subject, status: Mapping[str, str], shown: Mapping[str, Any]) -> bool:
    """Tell whether to replace the commit's status, which another replica or gate may have set."""
    if (shown.get("description") or "").endswith(f"({subject.id})"):
        return has_ended(subject) and any(shown.get(key) != value for key, value in status.items())
    if shown.get("state", "pending") == "pending":
        return True
    # A pass that is sent again tomorrow must not hide a failure from tonight. The reverse is safe.
    if status["state"] == "success" and shown["state"] != "success":
        return datetime.fromisoformat(shown["created_at"]) < subject.finished_at.ToDatetime(UTC) + _CLOCK_SKEW
    return True

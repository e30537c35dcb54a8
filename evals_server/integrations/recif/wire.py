"""The request bodies that Recif's clients send, and our results in the shapes that they read."""

import json
import secrets
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from evals_api.v1.results_pb2 import STATE_QUEUED, VERDICT_ERROR, VERDICT_PASS, Run
from evals_server.core.errors import EvalsError
from evals_server.core.text import fingerprint, well_formed
from evals_server.core.wire import Subject, mlflow_link, runs_of
from evals_server.integrations.inbound import Body, RefusalFormat, Text
from evals_server.integrations.recif.evaluations import Outcome, outcome_of
from evals_server.store.agents import Heading, Ticket
from evals_server.store.releases import Release

Json = dict[str, Any]

TEAM = "default"
_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"


def _as_strict_json(cases: object) -> object:
    """Mend lone surrogates and refuse infinite numbers, since the cases are sent back in replies."""
    return json.loads(well_formed(json.dumps(cases, ensure_ascii=False, allow_nan=False)))


# Cases are validated as a dataset's rows are, so they can hold any field of a row.
Cases = Annotated[list[dict[str, Any]], AfterValidator(_as_strict_json)]


class NewDataset(Body):
    name: Text
    cases: Cases = Field(default_factory=list)


class NewEvaluation(Body):
    dataset_name: Text
    version: Text = ""


class NewRelease(Body):
    changelog: Text = Field("", max_length=10_000)


class Result(Body):
    passed: StrictBool
    status: Text = "completed"
    verdict: Text = Field("", max_length=10_000)


class Control(Body):
    dataset: Cases = Field(min_length=1)
    agent_id: Text
    agent_version: Text = "unknown"
    risk_profile: Text = "standard"
    min_quality_score: float | None = Field(None, ge=0, le=1)
    scorers: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    callback_url: Text = ""


class Feedback(Body):
    trace_id: Text = ""
    conversation_id: Text = ""
    name: Text = Field("user_rating", max_length=200)
    value: float = Field(strict=True)
    source: Text = ""
    comment: Text = ""
    agent_id: Text = ""
    input: Text = ""
    answer: Text = ""


def ulid(prefix: str) -> str:
    number = time.time_ns() // 1_000_000 << 80 | secrets.randbits(80)
    return prefix + "".join(_CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5))


def data(value: object, status: int = 200) -> Response:
    return JSONResponse({"data": value}, status)


def problem(request: Request, *, invalid: int = 400) -> RefusalFormat:
    def render(error: EvalsError, status: int, message: str) -> Response:
        status = invalid if error.code == "INVALID_ARGUMENT" else status
        title, path = HTTPStatus(status).phrase, request.scope["path"]
        body = {"type": "about:blank", "title": title, "status": status, "detail": message, "instance": path}
        headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse(body, status, headers, media_type="application/problem+json")

    return render


def dataset(instance: str, heading: Heading) -> Json:
    return {
        "id": heading.id,
        "agent_id": instance,
        "team_id": TEAM,
        "name": heading.name,
        "case_count": heading.case_count,
        "created_at": _time(heading.created_at),
        "updated_at": _time(heading.updated_at),
    }


def run(ticket: Ticket, subject: Subject) -> Json:
    outcome, ours = outcome_of(ticket, subject), runs_of(subject)[0]
    waiting = "pending" if subject.state == STATE_QUEUED else "running"
    return {
        "id": ticket.id,
        "agent_id": ticket.instance,
        "agent_version": ticket.version,
        "dataset_name": ticket.dataset,
        "team_id": TEAM,
        "status": _status(outcome) if outcome else waiting,
        "provider": "corail",
        "aggregate_scores": _scores(outcome) if outcome else {},
        "total_cases": ours.rows,
        "passed_cases": outcome.passed_rows if outcome else 0,
        "started_at": subject.created_at.ToJsonString(),
        "completed_at": subject.finished_at.ToJsonString() if outcome else None,
        "error": outcome.problem if outcome else "",
        "evals_run_id": ours.id,
    }


def result(ticket: Ticket, ended: Run) -> Json:
    outcome = outcome_of(ticket, ended)
    assert outcome is not None
    found = outcome.overall
    passed = found.verdict == VERDICT_PASS
    sign = ">=" if passed else "<"
    figures = f"{found.metric if not passed and found.metric else 'avg'}={found.mean:.3f}"
    verdict = f"{'PASSED' if passed else 'REJECTED'} ({figures} {sign} {ticket.minimum:.3f})"
    return {
        "run_id": ticket.id,
        "status": _status(outcome),
        "scores": _scores(outcome),
        "passed": passed,
        "verdict": f"ERROR ({outcome.problem})" if outcome.problem else verdict,
        "mlflow_run_id": mlflow_link(ended).rpartition("/")[2],
        "evals_run_id": ended.id,
    }


def comparison(a: Json, b: Json) -> Json:
    """Compare two runs. A metric that only one of them has does not count towards the winner."""
    first, second = a["aggregate_scores"], b["aggregate_scores"]
    metrics, differences = {}, []
    for key in sorted(first | second):
        both = key in first and key in second
        difference = round(second[key] - first[key], 4) if both else 0
        metrics[key] = {
            "a": first.get(key),
            "b": second.get(key),
            "diff": difference,
            "winner": _winner(difference),
        }
        differences += [difference] if key.endswith("/mean") else []
    return {
        "run_a": a["id"],
        "run_b": b["id"],
        "metrics": metrics,
        "winner": _winner(round(sum(differences), 4)),
    }


def releases(instance: str, known: list[Release]) -> list[Json]:
    """Describe an agent's releases, which `known` lists newest first."""
    current = next((release for release in known if release.allowed), None)
    replies = []
    for release in known:
        status = "active" if release is current else "archived" if release.allowed else "rejected"
        artifact = {"agent_id": instance, "version": release.version, **release.proposal.settings}
        replies.append(
            {
                "version": release.version,
                "status": status if release.verdict else "pending_eval",
                "author": release.proposal.author,
                "timestamp": _time(release.proposal.created_at),
                "changelog": release.proposal.changelog,
                "checksum": fingerprint(artifact),
                "artifact": artifact,
                "verdict": release.why,
                "evals_evaluation_id": release.job_id,
            }
        )
    return replies


def _status(outcome: Outcome) -> str:
    return "failed" if outcome.overall.verdict == VERDICT_ERROR else "completed"


def _scores(outcome: Outcome) -> dict[str, float]:
    scores = {f"{name}/mean": round(mean, 4) for name, mean in outcome.means.items() if not outcome.problem}
    if "retrieval_relevance/mean" in scores:
        scores["retrieval_relevance/precision"] = scores["retrieval_relevance/mean"]
    return scores


def _winner(difference: float) -> str:
    return "b" if difference > 0 else "a" if difference < 0 else "tie"


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

"""POSTs a gate's state to SeaGit, or to any platform's webhook. docs/reporters.md describes the body."""

from collections.abc import Mapping

from evals_server.core.secrets import register_secret
from evals_server.core.wire import Subject, has_ended, is_for_release, runs_of, verdict_word
from evals_server.http.addresses import origin
from evals_server.http.rest import Reply, Rest
from evals_server.reporters.base import ReportContent


class _Webhook(Rest):
    """A webhook's key is often in its address. Errors reach step summaries, so they name only the host."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        super().__init__("SeaGit", url, headers=headers)
        self.where = f"SeaGit at {origin(url)}"

    def describe(self, reply: Reply, advice: str = "") -> str:
        # Many servers quote the path in their errors.
        return (
            f"{self.where} answered {reply.status}. Check SEAGIT_URL, SEAGIT_API_KEY and that server's log."
        )


class SeagitReporter:
    name = "seagit"
    per_commit = False
    releases = True

    def __init__(self, url: str, api_key: str) -> None:
        register_secret(api_key)
        self._url = url
        self._headers = {"Authorization": f"Bearer {api_key.strip()}"} if api_key.strip() else {}

    def wants(self, subject: Subject) -> bool:
        return is_for_release(subject)

    async def send(self, content: ReportContent) -> str:
        body = _body(content.subject, content.link)
        once = {"Idempotency-Key": f"{body['evaluation_id']}-{body['sequence']}"}
        async with _Webhook(self._url, self._headers | once) as seagit:
            await seagit.request("POST", json=body, limit=0)
        return ""


def _body(subject: Subject, link: str) -> dict[str, object]:
    candidate, *main = (run.deployment for run in runs_of(subject))
    ended = has_ended(subject)
    return {
        "evaluation_id": subject.id,
        "sequence": 2 if ended else 1,
        "state": "finished" if ended else "running",
        "verdict": verdict_word(subject.verdict) or None,
        "reasons": [
            {"metric": reason.metric, "verdict": verdict_word(reason.verdict), "message": reason.message}
            for reason in subject.reasons
        ],
        "suite": subject.suite,
        "instance": candidate.instance,
        "deployment_id": candidate.id,
        "repository": candidate.repository,
        "commit": candidate.commit,
        "main_commit": main[0].commit if main else "",
        "link": link,
        "created_at": subject.created_at.ToJsonString(),
    }

"""May this deployment be promoted? And the audited way to promote it anyway."""

from evals_api.v1 import gate_pb2 as pb
from evals_api.v1.results_pb2 import (
    VERDICT_ERROR,
    VERDICT_FAIL,
    VERDICT_PASS,
    VERDICT_UNSPECIFIED,
    VERDICT_WARN,
    Deployment,
    Evaluation,
)
from evals_server.config.suites import Config
from evals_server.core.caller import Caller
from evals_server.core.errors import FailedPrecondition, InvalidInput
from evals_server.core.names import check_name, new_id
from evals_server.core.paging import Page
from evals_server.core.secrets import public_url, redact, redact_keys
from evals_server.core.text import count, one_line
from evals_server.jobs.context import Services
from evals_server.jobs.submit import check_deployment
from evals_server.store import history, overrides
from evals_server.verdict.promotion import clears, covers, result_that_counts, why_stale

_REASON_CHARS = 2000
_NOT_LIFTED = (
    "A later one does not replace it: "
    "it left out main, main's commit or the repository, main failed more calls in it, or it no longer counts."
)
_NO_REPOSITORY = "It left out the repository, with whose files this app has been gated before."
_MODES = {"off": pb.GATE_MODE_OFF, "warn": pb.GATE_MODE_WARN, "block": pb.GATE_MODE_BLOCK}
_STANDING = {
    VERDICT_UNSPECIFIED: "The evaluation is still running.",
    VERDICT_PASS: "The evaluation passed.",
    VERDICT_WARN: "The evaluation passed with a warning.",
    VERDICT_FAIL: "The evaluation failed.",
    VERDICT_ERROR: "The evaluation reached no verdict.",
}


async def check_promotion(
    svc: Services, caller: Caller, request: pb.CheckPromotionRequest
) -> pb.CheckPromotionResponse:
    deployment = request.deployment
    _check(caller, deployment, request.main)
    _require_instance(svc.config, deployment)
    mode = svc.config.mode(deployment.instance)
    if mode == "off":
        return pb.CheckPromotionResponse(
            allowed=True, mode=_MODES[mode], message="The gate is off for this app."
        )

    attempts, has_main = await _attempts(svc, deployment)
    result = result_that_counts(attempts, deployment, request.main, has_main)
    response = pb.CheckPromotionResponse(
        mode=_MODES[mode],
        evaluation=result,
        offer_evaluation=result is None or _worth_running_again(result),
        cannot_override="override" not in caller.scopes,
        cannot_evaluate=caller.scopes.isdisjoint(("gate", "platform")),
        earlier_attempts=len(attempts) - (result is not None),
    )
    sentences = [_standing(result, attempts, request, has_main)]
    if result and not clears(result) and clears(attempts[0]) and not attempts[0].advisory:
        sentences.append(_NOT_LIFTED)
    if response.earlier_attempts:
        sentences.append(f"This build had {count(response.earlier_attempts, 'other evaluation')}.")
    response.allowed = result is not None and clears(result)
    if not response.allowed:
        entries = await overrides.near(svc.db, deployment)
        if entry := next((entry for entry in entries if covers(entry, deployment, result, attempts)), None):
            response.override.CopyFrom(entry)
            sentences.append(f"{entry.actor} overrode this: {one_line(entry.reason, 200)}")
        response.allowed = mode == "warn" or entry is not None
    response.warning = response.allowed and (result is None or result.verdict != VERDICT_PASS)
    response.message = " ".join(sentences)
    return response


async def override_promotion(
    svc: Services, caller: Caller, request: pb.OverridePromotionRequest
) -> pb.OverridePromotionResponse:
    deployment = request.deployment
    _check(caller, deployment, request.main)
    check_name("actor", request.actor, required=True)
    if not 0 < len(reason := request.reason.strip()) <= _REASON_CHARS:
        raise InvalidInput(
            f"reason is required: say why it should ship, in up to {_REASON_CHARS:,} characters."
        )
    attempts, has_main = await _attempts(svc, deployment)
    result = result_that_counts(attempts, deployment, request.main, has_main) or Evaluation()
    if request.HasField("evaluation_id") and request.evaluation_id != result.id:
        raise FailedPrecondition(
            f"The result that counts is now {result.id or 'none'}, not the one you saw. Check it again."
        )
    entry = pb.Override(
        id=new_id("ov"),
        deployment=deployment,
        evaluation_id=result.id,
        verdict=result.verdict,
        actor=request.actor.strip(),
        reason=redact_keys(reason),
        token=caller.name,
    )
    entry.deployment.url = redact(public_url(deployment.url))
    entry.created_at.GetCurrentTime()
    await overrides.append(svc.db, entry)
    svc.counters["overrides", ""] += 1
    return pb.OverridePromotionResponse(override=entry)


async def list_overrides(
    svc: Services, caller: Caller, request: pb.ListOverridesRequest
) -> pb.ListOverridesResponse:
    page, response = Page.filtered(request, caller), pb.ListOverridesResponse()
    found = await overrides.page(svc.db, request.instance, caller.instances, page.after, page.size + 1)
    response.next_page_token = page.fill(response.overrides, found)
    return response


def _worth_running_again(result: Evaluation) -> bool:
    """Tell whether the result may be down to bad luck: an error, a build that was not up, or a close call."""
    if result.verdict != VERDICT_FAIL:
        return result.verdict == VERDICT_ERROR
    close = {row.metric for row in result.comparison.metrics if row.close}
    failed = {reason.metric for reason in result.reasons if reason.verdict == VERDICT_FAIL}
    mostly_down = result.candidate.errors * 2 > result.candidate.rows
    return mostly_down or not result.comparison.metrics or failed <= close


def _check(caller: Caller, deployment: Deployment, main: Deployment) -> None:
    check_deployment("deployment", deployment)
    check_deployment("main", main)
    caller.require_instance(deployment.instance)
    if not (deployment.commit or deployment.id):
        raise InvalidInput("deployment needs a commit or an id, by which to find its evaluation.")


def _require_instance(config: Config, deployment: Deployment) -> None:
    """Refuse a deployment without an instance, which would be allowed as an app that nobody watches."""
    modes = {config.gate.mode, *(suite.mode for suite in config.suites)}
    if "block" in modes and not deployment.instance and not config.watches(""):
        raise InvalidInput("deployment.instance is required, since `gate.instances` is set. Name the app.")


async def _attempts(svc: Services, deployment: Deployment) -> tuple[list[Evaluation], bool]:
    """Return the build's gates, and whether one of them lacks a main that the app is known to have."""
    suite = svc.config.suite(instance=deployment.instance).name
    attempts = await history.attempts(svc.db, suite, deployment)
    without_files = [each for each in attempts if clears(each) and not each.candidate.deployment.repository]
    if deployment.repository and without_files:
        usual = await history.latest_gates(svc.db, suite, deployment.instance)
        for attempt in without_files if any(each.candidate.deployment.repository for each in usual) else ():
            attempt.advisory = attempt.advisory or _NO_REPOSITORY
    left_out = any(clears(attempt) and not attempt.HasField("baseline") for attempt in attempts)
    return attempts, left_out and await history.has_compared(svc.db, suite, deployment.instance)


def _standing(
    result: Evaluation | None, attempts: list[Evaluation], request: pb.CheckPromotionRequest, has_main: bool
) -> str:
    if result is not None:
        first_reason = [one_line(reason.message, 300) for reason in result.reasons[:1]]
        return " ".join(
            [_STANDING[result.verdict], *(first_reason if result.verdict != VERDICT_PASS else [])]
        )
    if attempts:
        why = why_stale(attempts[0], request.deployment, request.main, has_main)
        return f"Its last evaluation does not count: {why}."
    return "This build has not been evaluated."

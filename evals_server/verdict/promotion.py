"""Decides which of a build's evaluations counts for its promotion, and which override covers it."""

from collections.abc import Sequence

from google.protobuf.timestamp_pb2 import Timestamp

from evals_api.v1.gate_pb2 import Override
from evals_api.v1.results_pb2 import (
    STATE_CANCELLED,
    VERDICT_ERROR,
    VERDICT_FAIL,
    VERDICT_PASS,
    VERDICT_UNSPECIFIED,
    VERDICT_WARN,
    Deployment,
    Evaluation,
)
from evals_server.core.names import same_commit
from evals_server.core.wire import has_ended, is_for_release


def clears(evaluation: Evaluation) -> bool:
    return evaluation.verdict in (VERDICT_PASS, VERDICT_WARN)


def why_stale(
    evaluation: Evaluation, deployment: Deployment, main: Deployment, has_main: bool = False
) -> str:
    """Say why the result does not count, or return "". `has_main` says that the app has been gated on one."""
    if evaluation.advisory:
        return evaluation.advisory.rstrip(".")[0].lower() + evaluation.advisory.rstrip(".")[1:]
    if _deployed_again(deployment, evaluation.candidate.deployment, evaluation.created_at):
        return "it has been deployed again"
    if main.commit and not same_commit(main.commit, evaluation.baseline.deployment.commit):
        return "it was not compared with the commit that main runs now"
    if has_main and clears(evaluation) and not evaluation.HasField("baseline"):
        return "it left out main, against which this app has been gated before"
    return ""


def result_that_counts(
    attempts: Sequence[Evaluation], deployment: Deployment, main: Deployment, has_main: bool = False
) -> Evaluation | None:
    """Pick the result that decides a promotion. `attempts` come newest first."""
    attempts = [attempt for attempt in attempts if not attempt.advisory]
    for at, attempt in enumerate(attempts):
        if not why_stale(attempt, deployment, main, has_main):
            if not clears(attempt):
                return attempt
            return _blocking_attempt(attempts[at:], deployment, main) or attempt
        if not clears(attempt):
            # Whichever main or deployment it was about, an older pass must not hide it.
            return None
    return None


def _blocking_attempt(
    attempts: Sequence[Evaluation], deployment: Deployment, main: Deployment
) -> Evaluation | None:
    """Return an earlier fail, or a comparison under way, that no equally strict pass has replaced."""

    def replaces(later: Evaluation, earlier: Evaluation) -> bool:
        # An app that has no main could otherwise never recover by being deployed again.
        needs_main = earlier.HasField("baseline") or not why_stale(earlier, deployment, main)
        weaker_main = later.verdict == VERDICT_WARN and later.baseline.errors > earlier.baseline.errors
        ours, theirs = later.baseline.deployment, earlier.baseline.deployment
        # Main may move to another address, but then its commit must say which build is there.
        unknown_main = bool(theirs.commit) and not ours.commit and ours.url != theirs.url
        return (
            (later.HasField("baseline") or not needs_main)
            and not unknown_main
            and _files_known(later) >= _files_known(earlier)
            and not (weaker_main and earlier.HasField("baseline"))
        )

    cleared: list[Evaluation] = []
    for attempt in attempts:
        under_way = attempt.HasField("baseline") and not has_ended(attempt)
        if clears(attempt):
            cleared.append(attempt)
        elif (attempt.verdict == VERDICT_FAIL or under_way) and not any(
            replaces(c, attempt) for c in cleared
        ):
            return attempt
    return None


def _files_known(gate: Evaluation) -> int:
    """Count the sides at whose commits the gate was told to read the app's own files."""
    return 1 + bool(gate.baseline.deployment.commit) if gate.candidate.deployment.repository else 0


def standing_of_commit(cleared: Evaluation, gates: Sequence[Evaluation]) -> Evaluation:
    """Return the worst result that counts among a commit's gates of any suite and app, newest first."""
    attempts: dict[tuple[str, str], list[Evaluation]] = {}
    for gate in gates:
        # Cancelling is how a gate on the wrong suite or app is taken back.
        if gate.state != STATE_CANCELLED:
            attempts.setdefault((gate.suite, gate.candidate.deployment.instance), []).append(gate)
    results = [
        result_that_counts(each, each[0].candidate.deployment, Deployment()) for each in attempts.values()
    ]
    for verdict in (VERDICT_FAIL, VERDICT_ERROR, VERDICT_UNSPECIFIED):
        for result in results:
            if result and result.verdict == verdict:
                return result
    return cleared


def covers(
    override: Override, deployment: Deployment, result: Evaluation | None, attempts: Sequence[Evaluation]
) -> bool:
    given_at = override.created_at.ToNanoseconds()
    attempts = [attempt for attempt in attempts if not attempt.advisory]
    later = (each for each in attempts if is_for_release(each) and each.created_at.ToNanoseconds() > given_at)
    if result is None and any(later):
        # It covered having no result, and not one that came later and has since stopped counting.
        return False
    allowed, result = override.deployment, result or Evaluation()
    return (
        (override.evaluation_id, override.verdict) == (result.id, result.verdict)
        and (allowed.instance, allowed.id) == (deployment.instance, deployment.id)
        and same_commit(allowed.commit, deployment.commit)
        and not _deployed_again(deployment, allowed, override.created_at)
    )


def _deployed_again(deployment: Deployment, recorded: Deployment, recorded_at: Timestamp) -> bool:
    if not deployment.HasField("deployed_at"):
        return False
    if recorded.HasField("deployed_at"):
        return deployment.deployed_at != recorded.deployed_at
    return deployment.deployed_at.ToNanoseconds() > recorded_at.ToNanoseconds()

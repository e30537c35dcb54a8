import pytest

from tests.support.gates import QuizApp, quiz_suite


class Wavering(QuizApp):
    """Gets its first six questions right every other time."""

    def reply(self, number):
        return "no idea" if number < 6 and (self.asked[number] + number) % 2 else super().reply(number)


@pytest.fixture
def noise(evals, http_app, monkeypatch, tmp_path):
    monkeypatch.setattr("evals_server.verdict.noise._MOST_GATES", 200)

    async def run(app, *arguments, **settings):
        (tmp_path / "suites.yaml").write_text(quiz_suite(await http_app(app.handler), 20, **settings))
        return await evals("noise", "suites.yaml", "--rounds", 4, *arguments)

    return run


async def test_it_lists_the_unstable_questions_and_suggests_a_tolerance_or_more_questions(noise):
    app = Wavering()

    outcome = await noise(app)

    text = " ".join(outcome.out.split())
    assert (outcome.code, app.calls) == (0, 80)
    assert "6 of 20 questions changed score over 4 rounds" in text
    assert "r5 contains 2/4 q5" in text
    assert "would block an unchanged build in" in text
    assert "contains: Raise the tolerance to 0.0" in text
    assert "or keep 0.05 and use about" in text


async def test_a_deterministic_app_is_never_blocked_and_costs_one_round(noise):
    report = (await noise(QuizApp(wrong={1}), "--json")).json

    assert (report["unstable"], report["block_rate"], report["mean_rounds"]) == ([], 0, 1)
    [found] = report["metrics"]
    assert (found["value"], found["noise"], found["smallest_drop"], found["advice"]) == (0.95, 0, 0.05, "")


async def test_questions_that_vary_on_a_metric_with_a_threshold_come_first(noise):
    class Chatty(Wavering):
        def reply(self, number):
            return super().reply(number) + "!" * (self.asked[number] % 2)

    scorers = [{"regex": {"pattern": "!"}}, "contains"]

    report = (await noise(Chatty(), "--json", scorers=scorers)).json

    assert [row["metric"] for row in report["unstable"]] == ["contains"] * 6 + ["regex"] * 14


@pytest.mark.parametrize(
    ("thresholds", "words"),
    [
        pytest.param({}, "would be safe to add", id="no-thresholds"),
        pytest.param({"contains": {"tolerance": 0.5}}, "could be as tight as", id="loose"),
        pytest.param({"contains": {"min": 0.99}}, "already breaks the minimum of 0.99", id="broken-limit"),
        pytest.param({"contains": {"min": 0.84}}, "within noise of the minimum", id="close-limit"),
        pytest.param({"contains[source=app]": {"min": 0.5}}, "nothing is known of it", id="not-measured"),
    ],
)
@pytest.mark.slow
async def test_advice(noise, thresholds, words):
    assert words in (await noise(Wavering(), thresholds=thresholds)).out


@pytest.mark.parametrize(
    ("broken", "arguments", "words"),
    [
        pytest.param(range(20), [], "calls failed", id="the-app-is-down"),
        pytest.param((), ["--rounds", 1], "only when a question is repeated", id="one-round"),
        pytest.param((), ["--suite", "quizz"], "Did you mean 'quiz'", id="unknown-suite"),
    ],
)
async def test_refusals(noise, broken, arguments, words):
    outcome = await noise(QuizApp(broken=broken), *arguments)

    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err

from evals_api.v1.results_pb2 import VERDICT_PASS
from evals_server.config.app_files import SETTINGS_PATH
from tests.support.gates import QuizApp, gate, quiz_suite


async def test_a_file_at_main_that_misfits_the_suite_does_not_fail_its_fix(served_github, services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2))
    main = {"commit": served_github.commit("acme/shop", {SETTINGS_PATH: "model: large"})}
    fix = {"repository": "acme/shop", "commit": served_github.commit("acme/shop")}

    result = await gate(svc, await http_app(QuizApp().handler), candidate=fix, main=main)

    assert result.verdict == VERDICT_PASS, result.reasons
    assert "Main was called as the suite says" in result.notes[0]


async def test_a_result_says_when_an_instance_had_no_address(services, http_app):
    svc = await services(quiz_suite(await http_app(QuizApp().handler), 2))

    given = await gate(svc, await http_app(QuizApp().handler), candidate={"instance": "shop"})
    left_out = await gate(svc, "", candidate={"instance": "shop"})

    assert (list(given.notes), "the suite's own target" in left_out.notes[0]) == ([], True)

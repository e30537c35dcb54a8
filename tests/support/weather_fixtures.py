"""Two apps that bad weather can befall, and a gate between them that blocks promotions."""

import pytest

from tests.support.gates import call, gate, quiz_suite

MAIN_COMMIT, COMMIT, NEXT_COMMIT = "1111111", "2222222", "3333333"
USUAL = {"contains": {"min": 0.8, "tolerance": 0.05}}
TOLERANCE_ONLY = {"contains": {"tolerance": 0.05}}


class Pair:
    def __init__(self, svc, candidate, url, main, main_url):
        self.svc, self.candidate, self.url, self.main, self.main_url = svc, candidate, url, main, main_url

    async def gate(self, commit=COMMIT, *, main_commit=MAIN_COMMIT, **fields):
        self.candidate.commit, self.main.commit = commit, main_commit
        main = {"url": self.main_url, "commit": main_commit}
        build = {"instance": "shop", "commit": commit}
        return await gate(self.svc, self.url, candidate=build, **{"main": main} | fields)

    async def allowed(self, commit=COMMIT):
        build = {"instance": "shop", "commit": commit}
        return (await call(self.svc, "Gate.CheckPromotion", deployment=build)).allowed

    async def command(self, evals, *options):
        return await evals("gate", "suites.yaml", "--candidate", self.url, *options)


@pytest.fixture
def pair(services, http_app):
    """`p = await pair(candidate, main, rows)` serves both apps, and writes suites.yaml."""

    async def deploy(candidate, main, rows=100, thresholds=USUAL, **settings):
        url, main_url = await http_app(candidate.handle), await http_app(main.handle)
        text = quiz_suite(main_url, rows, thresholds=thresholds, top={"gate": {"mode": "block"}}, **settings)
        return Pair(await services(text), candidate, url, main, main_url)

    return deploy

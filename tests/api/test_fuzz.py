"""Seeded, mostly well-formed requests with odd values, for every route. None may break the server."""

import json
import os
import random
from urllib.parse import quote, urlencode

import pytest

from evals_server.api.transcoder import RULES
from evals_server.integrations.inbound import is_object
from tests.support.serving import serve_quiz

SEED = int(os.environ.get("EVALS_TEST_FUZZ_SEED", 1))
REQUESTS_PER_ROUTE = 40

TEXTS = ["", " ", "\0", "a\r\nb", "\ud800", "💥", "İß", "%", "%ff", "*", "'", "..", "/", "${HOME}", "x" * 300]
NUMBERS = [0, 1, -1, 0.5, 2**31, 2**32, 2**64, 10**400, 1e308, "NaN", "-Infinity", "1e999", "7", "٣"]
TIMES = ["2026-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "2026-13-45TZ"]
ODD = [None, True, [], {}, [None], [[]], {"": None}, {"\ud800": "\ud800"}, *TEXTS, *NUMBERS]
SCORERS = [
    "contains",
    *({name: odd} for name in ("regex", "judge", "python", "") for odd in ODD[:8]),
    *({"regex": {"pattern": odd}} for odd in ("(", "a", *ODD)),
    *({"contains": {"name": odd}} for odd in ODD),
]


class Maker:
    def __init__(self, known):
        self.random, self.known = random.Random(SEED), known

    def message(self, descriptor):
        usual = {*self.known, "rows", "deployment"}
        # A message with many fields would hardly ever be valid if it had as many of them set as a small one.
        others = min(0.4, 3 / len(descriptor.fields)) if descriptor.fields else 0
        wanted = [f for f in descriptor.fields if self.random.random() < (0.8 if f.name in usual else others)]
        return {field.name: self.field(field) for field in wanted}

    def field(self, field):
        if field.name == "url":
            # Whatever address is accepted gets called, so each is the test's own or none at all.
            return self.random.choice(self.known["url"])
        if self.random.random() < 0.04:
            return self.random.choice(ODD)
        if field.message_type and field.message_type.GetOptions().map_entry:
            return {self.random.choice(TEXTS): self.random.choice(TEXTS)}
        if field.is_repeated:
            return [self.single(field) for _ in range(self.random.randrange(3))]
        return self.single(field)

    def single(self, field):
        if is_object(field.message_type):
            return self.message(field.message_type)
        if field.name in self.known and self.random.random() < 0.85:
            choices = self.known[field.name]
        elif field.message_type:
            choices = TIMES if field.message_type.name == "Timestamp" else SCORERS
        elif field.enum_type:
            choices = [*field.enum_type.values_by_name, 99]
        else:
            by_type = {field.TYPE_STRING: TEXTS, field.TYPE_BOOL: [True, False]}
            choices = by_type.get(field.type, [0, 1, 2] * 8 + NUMBERS)
        return self.random.choice(choices)

    def request(self, rule):
        fields = self.message(rule.method.descriptor.input_type)
        named = {name: str(fields.pop(name, "x")).encode(errors="surrogatepass") for name in rule.variables}
        path = rule.path.format(**{name: quote(value, safe="") for name, value in named.items()})
        if not rule.has_body:
            query = {name: v if isinstance(v, str) else json.dumps(v) for name, v in fields.items()}
            return f"{path}?{urlencode(query, errors='surrogatepass')}", None
        body = json.dumps(fields)
        return path, body[: self.random.randrange(len(body))] if self.random.random() < 0.05 else body


@pytest.mark.slow
async def test_no_request_is_a_500(
    either_database, served_github, serve, http_app, rpc_client, http_client, caplog
):
    quiz = await serve_quiz(serve, http_app, 1)
    client, http = rpc_client(quiz.server), http_client(quiz.server)
    gate = (await client.start_evaluation(**quiz.request, wait=True)).evaluation
    runs = [gate.candidate.id, gate.baseline.id, (await client.start_run(wait=True)).run.id]
    maker = Maker(
        {
            "url": [quiz.url] * 8 + ["", "nonsense", "http://", f"{quiz.url}/\0", f"{quiz.url}/%zz?💥", 7],
            "id": [gate.id, *runs],
            "candidate_id": runs,
            "baseline_id": runs,
            "run_id": runs,
            "row_id": ["r0"],
            "round": [1],
            "metric": ["contains"],
            "suite": ["quiz"],
            "commit": ["abc1234"],
            "instance": ["shop"],
            "repository": [""],
            "name": ["quiz/reviewed.jsonl", "extra.jsonl"],
            "trace_id": [f"t{number}" for number in range(20)],
            "value": [0, 1],
            "page_token": [""],
        }
        | {name: ["q0"] for name in ("input", "output", "expected", "actor", "reason")}
    )
    broken, accepted = [], set()

    # In reverse too, so that each list also meets what the writes have stored.
    for rule in [*RULES, *reversed(RULES)] * (REQUESTS_PER_ROUTE // 2):
        path, body = maker.request(rule)
        reply = await http.request(rule.verb, path, content=body)
        if reply.status_code >= 500 or "event: error" in reply.text:
            broken.append((rule.verb, path, body))
        elif reply.status_code == 200:
            accepted.add(rule.method.name)
        else:
            assert reply.json()["message"]

    assert broken == []
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []
    assert len(accepted) >= len(RULES) - 2, "The requests no longer reach the use cases."

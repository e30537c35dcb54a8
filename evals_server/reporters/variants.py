"""Words a comparison of variants once, and lays those words out as Markdown and as a web page."""

from collections.abc import Iterable, Sequence
from html import escape

from evals_api.v1 import variants_pb2 as pb
from evals_api.v1.results_pb2 import TREND_BETTER, TREND_WORSE
from evals_api.v1.rows_pb2 import SCORE_STATE_SKIPPED, RowResult
from evals_api.v1.wording_pb2 import Fact, TableRow
from evals_server.core.metric import MEASURED
from evals_server.core.text import count, shorten
from evals_server.core.wire import verdict_word
from evals_server.reporters import markdown
from evals_server.reporters.figures import Table, figure
from evals_server.reporters.privacy import public_row
from evals_server.reporters.row_wording import answer_stand_in, score_line
from evals_server.verdict.table import Table as Scores
from evals_server.verdict.variants import compare_variants

_STATUS = {
    pb.VARIANT_OUTCOME_BEST: "best",
    pb.VARIANT_OUTCOME_TOO_CLOSE: "too close",
    pb.VARIANT_OUTCOME_INCOMPLETE: "incomplete",
}
_TRENDS = {TREND_BETTER: "better", TREND_WORSE: "worse"}
_MEASURED = frozenset(metric.name for metric in MEASURED)
_ANSWER_CHARS = 4_000

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif;
  --line: light-dark(#dfe2e8, #2c313c); --muted: light-dark(#565f70, #a3abbb);
  --page: light-dark(#fff, #171a21);
  --good: light-dark(#e8f6ec, #15291c); --bad: light-dark(#fdecec, #331a1c); }
body { margin: 2rem; background: var(--page); }
h1 { font-size: 1.5rem; margin-bottom: .25rem; }
h2 { font-size: 1.1rem; margin-top: 2rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .45rem .7rem; border: 1px solid var(--line); text-align: left; vertical-align: top; }
thead th { position: sticky; top: 0; background: var(--page); }
small, p, summary { color: var(--muted); }
small { display: block; font-weight: normal; }
summary { cursor: pointer; font-size: .85rem; }
.grid { table-layout: fixed; width: 100%; }
.grid thead th { width: 15rem; overflow-wrap: anywhere; }
.grid tbody th { font-weight: 500; }
.text { white-space: pre-wrap; overflow-wrap: anywhere; max-height: 14em; overflow: auto; }
.good { background: var(--good); } .bad { background: var(--bad); }
#differing:checked ~ .grid .same { display: none; }
"""


def comparison_of(
    scores: Scores, names: Sequence[str], *, suite: str = "", metric: str = ""
) -> pb.VariantComparison:
    """Compare the sides of an engine's result, and put what was found into words."""
    result = compare_variants(scores, names, metric)
    result.suite = suite
    words = result.wording
    words.status, words.headline = _STATUS[result.outcome], _headline(result)
    rounds = f", {count(result.rounds, 'round')}" if result.rounds > 1 else ""
    words.extent = f"{count(len(names), 'variant')}, {count(result.rows, 'question')}{rounds}"
    table = _table(result)
    words.sections.add(
        title="Variants", headers=table.headers, rows=[TableRow(cells=row) for row in table.rows]
    )
    words.facts.extend(_facts(result, scores.describe_asked_again()))
    if scores.cut_short:
        words.facts.add(label="Cap", text=scores.cut_short)
    return result


def _headline(result: pb.VariantComparison) -> str:
    if result.outcome == pb.VARIANT_OUTCOME_BEST:
        return f"{result.best} is the best on {result.metric}"
    if result.outcome == pb.VARIANT_OUTCOME_TOO_CLOSE:
        close = [variant.name for variant in result.variants if not variant.behind]
        among = "the variants" if len(close) == len(result.variants) > 2 else _listed(close)
        return f"on {result.metric}, the difference between {among} is too small to tell"
    lacking = [
        variant.name
        for variant in result.variants
        if any(metric.missing for metric in variant.metrics if metric.name == result.metric)
    ]
    if not lacking:
        return f"no answer has a score{result.metric and ' on '}{result.metric}, so nothing was compared"
    return f"none can be named the best, since {result.metric} is missing for answers of {_listed(lacking)}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _table(result: pb.VariantComparison) -> Table:
    variants = result.variants
    columns = {"Variant": [variant.name for variant in variants]}
    for at, name in enumerate(metric.name for metric in variants[0].metrics):
        if name == result.metric or name not in _MEASURED:
            columns[f"{name} (95%)"] = [_level(variant.metrics[at]) for variant in variants]
        if name == result.metric:
            columns["Against the first"] = [_change(variant.metrics[at]) for variant in variants]
    for variant in variants:
        used = variant.usage.target
        cells = {
            "Latency p50": variant.HasField("latency_ms") and f"{variant.latency_ms:,.0f} ms",
            "Tokens": used.input_tokens + used.output_tokens
            and f"{used.input_tokens + used.output_tokens:,}",
            "Cost": used.cost_usd and f"${used.cost_usd:,.4f}",
            "Failed calls": variant.failed_calls and f"{variant.failed_calls:,}",
            "Thresholds": variant.verdict and verdict_word(variant.verdict),
        }
        for header, cell in cells.items():
            columns.setdefault(header, []).append(str(cell or "-"))
    columns = {header: cells for header, cells in columns.items() if set(cells) != {"-"}}
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _level(metric: pb.VariantMetric) -> str:
    interval = f" ({figure(metric.low)} to {figure(metric.high)})" if metric.HasField("low") else ""
    return figure(metric.mean) + interval if metric.HasField("mean") else "-"


def _change(metric: pb.VariantMetric) -> str:
    if not metric.HasField("change"):
        return "-"
    change, low, high = (
        ("+" if value > 0 else "") + figure(value)
        for value in (metric.change, metric.change_low, metric.change_high)
    )
    return f"{change} ({low} to {high}) {_TRENDS.get(metric.trend, '')}".rstrip()


def _facts(result: pb.VariantComparison, asked_again: str) -> Iterable[Fact]:
    if len(result.variants) > 2:
        yield Fact(
            label="Intervals",
            text=f"The differences from the first variant allow for comparing {len(result.variants)}.",
        )
    if result.outcome == pb.VARIANT_OUTCOME_TOO_CLOSE:
        yield Fact(
            label="To tell", text="Add questions. If the answers vary from run to run, more rounds help too."
        )
    gaps = [
        f"{variant.name}: {count(metric.missing, 'score')}"
        for variant in result.variants
        for metric in variant.metrics
        if metric.missing and metric.name == result.metric
    ]
    if gaps:
        yield Fact(label="Missing", text="; ".join(gaps) + ". A missing score never helps a variant win.")
    if asked_again:
        yield Fact(label="Asked again", text=asked_again)
    if calls := sum(variant.usage.judge.calls for variant in result.variants):
        cost = sum(variant.usage.judge.cost_usd for variant in result.variants)
        yield Fact(label="Judge", text=count(calls, "call") + (f", ${cost:,.4f}" if cost else ""))


def variants_table(result: pb.VariantComparison) -> Table:
    section = result.wording.sections[0]
    return Table(list(section.headers), [list(row.cells) for row in section.rows])


def render_markdown(result: pb.VariantComparison) -> str:
    words = result.wording
    blocks = [
        f"## {words.status.upper()}: {markdown.escape(words.headline)}",
        f"Suite {markdown.escape(result.suite)}, {words.extent}",
        markdown.table(variants_table(result)),
        markdown.fact_list((fact.label, fact.text) for fact in words.facts),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_html(result: pb.VariantComparison, answers: Sequence[Iterable[RowResult]]) -> str:
    """Write one page, with no script, that holds the table and a grid of questions by variants.

    `answers` holds each variant's results. Production questions appear only as ids.
    """
    words, table = result.wording, variants_table(result)
    by_row: dict[int, list[list[RowResult]]] = {}
    for side, results in enumerate(answers):
        for one in map(public_row, results):
            by_row.setdefault(one.position, [[] for _ in answers])[side].append(one)
    lines = [_grid_row(result, by_row[position]) for position in sorted(by_row)]
    differing = sum(not same for same, _ in lines)
    summary = "".join(
        f'<tr{" class=good" if row[0] == result.best else ""}><th scope="row">{escape(row[0])}</th>'
        f"{''.join(f'<td>{escape(cell)}</td>' for cell in row[1:])}</tr>"
        for row in table.rows
    )
    title = escape(words.headline if result.best else f"{words.status.capitalize()}: {words.headline}")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{_STYLE}</style>
</head>
<body><main>
<h1>{title}</h1>
<p>{escape(", ".join(filter(None, (result.suite, words.extent))))}</p>
<table>{_head(table.headers)}<tbody>{summary}</tbody></table>
{"".join(f"<p><b>{escape(fact.label)}:</b> {escape(fact.text)}</p>" for fact in words.facts)}
<h2>Questions by variants</h2>
<input type="checkbox" id="differing">
<label for="differing">Only the questions on which the scores differ ({differing:,})</label>
<table class="grid">{_head(["Question", *(variant.name for variant in result.variants)])}
<tbody>{"".join(line for _, line in lines)}</tbody></table>
</main></body>
</html>
"""


def _head(headers: Sequence[str]) -> str:
    return "<thead><tr>" + "".join(f'<th scope="col">{escape(one)}</th>' for one in headers) + "</tr></thead>"


def _text(text: str) -> str:
    return f'<div class="text" dir="auto">{escape(shorten(text, _ANSWER_CHARS))}</div>'


def _grid_row(result: pb.VariantComparison, sides: Sequence[Sequence[RowResult]]) -> tuple[bool, str]:
    """Return whether all variants scored the same on a question, and its row of the grid."""
    means = [_mean(results, result.metric) for results in sides]
    known = [mean for mean in means if mean is not None]
    deciding = next(
        (one for one in result.variants[0].metrics if one.name == result.metric), pb.VariantMetric()
    )
    best = (min if deciding.lower_is_better else max)(known, default=None)
    same, asked = len(set(means)) == 1, next(one for results in sides for one in results)
    expected = (
        f"<small>Expected: {escape(shorten(' | '.join(asked.expected), 500))}</small>"
        if asked.expected
        else ""
    )
    cells = [f'<th scope="row">{_text(asked.input)}<small>{escape(asked.row_id)}</small>{expected}</th>']
    for results, mean in zip(sides, means, strict=True):
        earned = mean == best and (mean or deciding.lower_is_better)
        tone = (
            "bad"
            if any(one.error for one in results)
            else ""
            if mean is None
            else "good"
            if earned
            else "bad"
        )
        cells.append(
            f'<td class="{tone}">{"".join(map(_answer, sorted(results, key=lambda one: one.round)))}</td>'
        )
    return same, f"<tr{' class=same' if same else ''}>{''.join(cells)}</tr>\n"


def _mean(results: Sequence[RowResult], metric: str) -> float | None:
    values = [score.value for one in results if (score := one.scores.get(metric)) and score.HasField("value")]
    return sum(values) / len(values) if values else None


def _answer(result: RowResult) -> str:
    scores = {
        name: score for name, score in sorted(result.scores.items()) if score.state != SCORE_STATE_SKIPPED
    }
    brief = ", ".join(
        f"{name} {figure(one.value) if one.HasField('value') else 'errored'}"
        for name, one in scores.items()
        if name not in _MEASURED
    )
    details = [score_line(name, score) for name, score in scores.items()]
    details += [f"Called {call.name}({call.arguments})" for call in result.tool_calls]
    shown = _text(result.answer or result.error or answer_stand_in(result))
    summary = f"<summary>{escape(brief or 'Details')}</summary>"
    return f"{shown}<details>{summary}{''.join(map(_text, details))}</details>"

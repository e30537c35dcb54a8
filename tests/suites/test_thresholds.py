import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evals_server.verdict.thresholds import (
    Selector,
    Threshold,
    check_threshold,
    directing_threshold,
    lower_is_better,
    merge_thresholds,
    metric_of,
    parse_name,
    resolve,
)
from tests.support.boards import METRICS, limits


@pytest.mark.parametrize(
    ("name", "selector"),
    [
        ("ragas.faithfulness", Selector("ragas.faithfulness")),
        ("latency_ms.p99.9", Selector("latency_ms", 99.9)),
        ("score[ area = a=b [c].p5 ]", Selector("score", None, ("area", "a=b [c].p5"))),
        ("latency_ms.p95[area=x]", Selector("latency_ms", 95, ("area", "x"))),
        ("latency_ms[area=x].p95", Selector("latency_ms", 95, ("area", "x"))),
    ],
)
def test_names(name, selector):
    assert parse_name(name) == selector


@pytest.mark.parametrize(
    ("written", "words"),
    [
        pytest.param({}, "needs `min`", id="empty"),
        pytest.param({"lower_is_better": True}, "needs `min`", id="only-a-direction"),
        pytest.param({"min": "0,8"}, "decimal point", id="comma"),
        pytest.param({"min": float("nan")}, "not a number", id="nan"),
        pytest.param({"max": "inf"}, "not a number", id="infinite"),
        pytest.param({"max": 10**400}, "not a number", id="huge"),
        pytest.param({"min": True}, "not a number", id="boolean"),
        pytest.param({"tolerance": -0.05}, "cannot be negative", id="negative"),
        pytest.param({"tolerance": "-5%"}, "cannot be negative", id="negative-share"),
    ],
)
def test_unreadable_values_are_refused(written, words):
    with pytest.raises(ValidationError, match=words):
        Threshold.model_validate(written)


@pytest.mark.parametrize(
    ("name", "written", "words"),
    [
        pytest.param("scoore", {"min": 1}, "Did you mean 'score'", id="misspelt"),
        pytest.param("score[finance]", {"min": 1}, "by tag as in", id="tag-without-a-name"),
        pytest.param("errors.p95", {"max": 1}, "no percentiles", id="percentile-of-a-count"),
        pytest.param("score.p101", {"min": 1}, "at most 100", id="percentile-over-100"),
        pytest.param("score", {"min": 80}, "runs from 0 to 1", id="limit-out-of-range"),
        pytest.param("score", {"tolerance": 5}, 'Did you mean "5%"', id="tolerance-meant-as-a-share"),
        pytest.param("score", {"max": "5%"}, "only `errors`", id="share-as-a-limit"),
        pytest.param("score", {"min": 0.9, "max": 0.1}, "Swap them", id="crossed"),
    ],
)
def test_a_threshold_that_does_not_fit_its_metric_is_refused(name, written, words):
    with pytest.raises(ValueError, match=words):
        check_threshold(name, Threshold.model_validate(written), METRICS)


@pytest.mark.parametrize(
    ("floor", "app", "merged", "note"),
    [
        pytest.param({"min": 0.5}, {"min": 0.9}, {"min": 0.9}, "", id="stricter"),
        pytest.param({"min": 0.5}, {"min": 0.5}, {"min": 0.5}, "", id="the-same"),
        pytest.param({"min": 0.5}, {"min": 0}, {"min": 0.5}, "`min` of 0 for score is looser", id="looser"),
        pytest.param({"max": 0}, {"max": 1}, {"max": 0}, "the suite's 0,", id="zero-is-a-value"),
        pytest.param(
            {"min": 0.5, "tolerance": "5%"},
            {"min": 0.9, "tolerance": "50%"},
            {"min": 0.9, "tolerance": "5%"},
            "`tolerance` of 50%",
            id="each-value-on-its-own",
        ),
        pytest.param(
            {"tolerance": 0.05}, {"tolerance": "4%"}, {"tolerance": [0.05, "4%"]}, "", id="both-kinds-apply"
        ),
        pytest.param(
            {"tolerance": 0.05},
            {"max": 1},
            {"tolerance": 0.05, "max": 1, "lower_is_better": False},
            "",
            id="a-new-max-keeps-the-direction",
        ),
        pytest.param(
            {"max": 0.5, "tolerance": 0},
            {"min": 0},
            {"min": 0, "max": 0.5, "tolerance": 0, "lower_is_better": True},
            "",
            id="a-new-min-keeps-the-direction",
        ),
        pytest.param(
            {"tolerance": 0},
            {"tolerance": 0, "lower_is_better": True},
            {"tolerance": 0},
            "contradicts the suite",
            id="turning-it-round-is-ignored",
        ),
    ],
)
def test_merge(floor, app, merged, note):
    found, notes = merge_thresholds(limits({"score": floor}), limits({"score": app}), METRICS)

    assert found == limits({"score": merged})
    assert [note in text for text in notes] == [True] * bool(note)


def test_an_apps_maximum_cannot_turn_round_the_suites_tolerance_on_a_tag():
    floor, app = limits({"score[area=x]": {"tolerance": 0}}), limits({"score": {"max": 1}})

    merged, _ = merge_thresholds(floor, app, METRICS)

    assert not lower_is_better(METRICS["score"], directing_threshold("score[area=x]", merged))


NUMBERS = st.floats(0, 1)
AMOUNTS = NUMBERS | st.integers(0, 200).map("{}%".format)
THRESHOLDS = st.dictionaries(
    st.sampled_from(["score", "score[area=x]", "score.p95", "tokens"]),
    st.fixed_dictionaries(
        {},
        optional={
            "min": NUMBERS,
            "max": NUMBERS,
            "tolerance": AMOUNTS | st.lists(AMOUNTS, min_size=1, max_size=3),
            "lower_is_better": st.booleans(),
        },
    ).filter(lambda written: written.keys() - {"lower_is_better"}),
).map(limits)


@given(THRESHOLDS, THRESHOLDS, NUMBERS)
def test_the_stricter_of_each_value_applies_and_the_floors_direction_holds(floor, app, main):
    merged, _ = merge_thresholds(floor, app, METRICS)

    assert merged.keys() == floor.keys() | app.keys()
    for name, kept in merged.items():
        for key, strictest in (("min", max), ("max", min), ("tolerance", min)):
            given = (getattr(side[name], key) for side in (floor, app) if name in side)
            wanted = strictest((resolve(value, main) for value in given if value is not None), default=None)
            assert wanted == (None if getattr(kept, key) is None else resolve(getattr(kept, key), main))
    for name in floor:
        metric = METRICS[metric_of(name)]
        assert lower_is_better(metric, directing_threshold(name, merged)) == lower_is_better(
            metric, directing_threshold(name, floor)
        )


@given(THRESHOLDS, THRESHOLDS)
def test_merged_thresholds_survive_being_stored(floor, app):
    for threshold in merge_thresholds(floor, app, METRICS)[0].values():
        assert Threshold.model_validate_json(threshold.model_dump_json()) == threshold


@given(THRESHOLDS)
def test_repeating_the_floor_earns_no_note(floor):
    assert merge_thresholds(floor, floor, METRICS)[1] == []

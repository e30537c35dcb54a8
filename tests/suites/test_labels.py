import pytest

from evals_server.core.errors import InvalidInput
from evals_server.datasets.files import parse_labels


def parse(text, **columns):
    return parse_labels(text.encode(), "labels.csv", marks=["label"], columns=columns)


@pytest.mark.parametrize(
    ("written", "marks"),
    [
        pytest.param("YES", {"label": 1}, id="word"),
        pytest.param("FALSE", {"label": 0}, id="excels-boolean"),
        pytest.param("0,25", {"label": 0.25}, id="decimal-comma"),
        pytest.param("25%", {"label": 0.25}, id="percentage"),
        pytest.param("", {}, id="blank-is-no-label"),
    ],
)
def test_a_label_is_read(written, marks):
    (labelled,) = parse(f"Question;Answer;Label\nq;a;{written}\n", output="answer")

    assert (labelled.line, labelled.row.output, labelled.marks) == (2, "a", marks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("input,label\nq,4", ":2: label is '4'", id="another-scale"),
        pytest.param("input,label\nq,NaN", ":2: label is 'NaN'", id="not-a-number"),
        pytest.param("input,lable\nq,1", "Did you mean 'lable'", id="no-such-column"),
        pytest.param("input,answer,label\nq,a,1", "--column FIELD=NAME", id="ambiguous-column"),
    ],
)
def test_a_labels_file_is_refused(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse(text)

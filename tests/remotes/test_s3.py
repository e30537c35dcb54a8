import pytest

from evals_server.core.errors import FailedPrecondition
from evals_server.datasets.s3 import Bucket
from evals_server.http.failures import TryAgain


@pytest.mark.parametrize("existing", [None, b"first"], ids=["creating", "replacing"])
def test_the_slower_of_two_writers_must_try_again(s3_bucket, existing):
    bucket = Bucket(s3_bucket)
    bucket.update("k", 100, lambda current: existing)

    def overtaken(current):
        bucket.update("k", 100, lambda current: b"faster")
        return b"slower"

    with pytest.raises(TryAgain):
        bucket.update("k", 100, overtaken)
    assert bucket.read("k", 100) == b"faster"


def test_a_read_stops_just_past_its_limit(s3_bucket):
    bucket = Bucket(s3_bucket)
    bucket.update("k", 100, lambda current: b"x" * 50)

    assert len(bucket.read("k", 10)) == 11


def test_a_missing_bucket_is_not_a_missing_key(s3_bucket):
    with pytest.raises(FailedPrecondition, match="bucket does not exist"):
        Bucket(f"{s3_bucket}-x").read("k", 100)


def test_a_refusal_is_not_a_missing_key(s3_bucket, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(FailedPrecondition, match="s3:ListBucket"):
            Bucket(s3_bucket).read("k", 100)

"""Reads and writes the objects of one S3 bucket. Every call blocks, so callers use a thread."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evals_server.core.errors import FailedPrecondition, InvalidInput, Unavailable
from evals_server.http.failures import TryAgain
from evals_server.http.network import aws_client

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")


class Bucket:
    """Credentials, region and endpoint come from the AWS SDK's usual settings."""

    def __init__(self, name: str) -> None:
        self.name = name

    @cached_property
    def _client(self) -> "S3Client":
        retries = {"mode": "standard", "total_max_attempts": 3}
        client: S3Client = aws_client("s3", connect_timeout=5, read_timeout=30, retries=retries)
        return client

    def address(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def keys(self, prefix: str) -> list[str]:
        with self._explained(prefix):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
            return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def read(self, key: str, limit: int) -> bytes | None:
        """Read at most one byte more than `limit`, or return None if there is no such key."""
        return self._get(key, limit)[0]

    def update(self, key: str, limit: int, change: Callable[[bytes | None], bytes | None]) -> None:
        """Writes `change` of the content, unless that is None. Raises TryAgain on losing a race."""
        current, etag = self._get(key, limit)
        if (changed := change(current)) is None:
            return
        condition: dict[str, Any] = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._explained(key, writing=True):
            self._client.put_object(Bucket=self.name, Key=key, Body=changed, **condition)

    def _get(self, key: str, limit: int) -> tuple[bytes | None, str]:
        with self._explained(key):
            try:
                reply = self._client.get_object(Bucket=self.name, Key=key)
            except self._client.exceptions.NoSuchKey:
                return None, ""
            body = reply["Body"]
            try:
                # Only a read to the end is checked against the object's length and checksum.
                return body.read(None if reply["ContentLength"] <= limit else limit + 1), reply["ETag"]
            finally:
                body.close()

    @contextmanager
    def _explained(self, key: str, *, writing: bool = False) -> Iterator[None]:
        from botocore import exceptions

        where = self.address(key)
        try:
            yield
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if writing and code in _LOST_RACE:
                raise TryAgain(f"{where}: others keep writing it. Try again.") from None
            if code == "NoSuchBucket":
                raise FailedPrecondition(
                    f"{where}: the bucket does not exist. Create it, or correct its name."
                ) from None
            if status == 403:
                # Without ListBucket a missing key looks the same, so this is never read as "absent".
                needs = "s3:PutObject" if writing else "s3:GetObject and s3:ListBucket"
                raise FailedPrecondition(
                    f"{where}: refused ({code}). Check the AWS credentials, and grant {needs}."
                ) from None
            raise Unavailable(
                f"{where}: S3 answered {status} {code}. Check the endpoint and region, or try again."
            ) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise FailedPrecondition(
                f"{where}: there are no AWS credentials. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a role."
            ) from None
        except exceptions.ParamValidationError:
            raise InvalidInput(f"{where}: is not a valid bucket and key. Correct the address.") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            raise Unavailable(
                f"{where}: {str(error).rstrip('.')}. Check AWS_ENDPOINT_URL_S3 and the network."
            ) from None

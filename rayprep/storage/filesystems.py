"""pyarrow's file systems, set up from the environment."""

import functools
import os
from datetime import timedelta
from typing import Any

from pyarrow import fs

from rayprep.errors import require

S3_ATTEMPTS = 8
S3_CONNECT_SECONDS = 10
S3_SILENT_SECONDS = 120  # The default of 3 gives up while a large object is being copied.
GCS_RETRY_SECONDS = 120

# Each variable is read first, and the one beside it if it is not set.
SETTINGS = {
    "AWS_ENDPOINT_URL_S3": "AWS_ENDPOINT_URL",
    "AWS_REGION": "AWS_DEFAULT_REGION",
    "AWS_MAX_ATTEMPTS": "AWS_MAX_ATTEMPTS",
}
_LOCAL = fs.LocalFileSystem()


def service_settings() -> dict[str, str]:
    """Return the variables that say which service s3:// means. They hold no secret, so workers get them."""
    values = {name: os.environ.get(name) or os.environ.get(other) for name, other in SETTINGS.items()}
    return {name: value for name, value in values.items() if value}


def filesystem_of(scheme: str, bucket: str) -> Any:
    # Each process gets its own, since a forked DataLoader worker must not use its parent's connections.
    return _filesystem(scheme, bucket, os.getpid(), **service_settings()) if scheme else _LOCAL


@functools.cache
def _filesystem(scheme: str, bucket: str, process: int, **settings: str) -> Any:
    if scheme == "s3":
        return _s3(bucket, settings)
    if scheme == "gs":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=GCS_RETRY_SECONDS))
    from huggingface_hub import HfFileSystem

    return fs.PyFileSystem(fs.FSSpecHandler(HfFileSystem()))


def _s3(bucket: str, settings: dict[str, str]) -> Any:
    endpoint, region = settings.get("AWS_ENDPOINT_URL_S3"), settings.get("AWS_REGION")
    attempts = settings.get("AWS_MAX_ATTEMPTS", str(S3_ATTEMPTS))
    require(attempts.isdecimal() and int(attempts), f'AWS_MAX_ATTEMPTS must be 1 or more, not "{attempts}"')
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=int(attempts)),
        connect_timeout=S3_CONNECT_SECONDS,
        request_timeout=S3_SILENT_SECONDS,
        allow_delayed_open=True,  # A small file then takes one request instead of a multipart upload's three.
    )

"""Amazon S3 and the services that imitate it, through AWS's own client.

obstore would take less CPU for each request, but it hangs in a forked process, such as a DataLoader's worker.
"""

import base64
import hashlib
import os
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import botocore.handlers
import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError as TransferError

from rayprep.errors import require
from rayprep.storage.concurrency import CONNECTIONS, concurrently
from rayprep.storage.remote import (
    BINARY,
    RETRY_SECONDS,
    ObjectStore,
    is_temporary,
    key_of,
    nanoseconds,
    patiently,
)
from rayprep.storage.store import Entry, Guard, StoreError, unguarded

DELETES_PER_REQUEST = 1000
COPY_BYTES = 1 << 30  # One request copies at most 5 GB.
CONFIG = Config(
    connect_timeout=10,
    max_pool_connections=CONNECTIONS,
    # botocore's retries share a quota that one outage uses up, and do not cover reading a response's body.
    retries={"total_max_attempts": 1},
    # Many other services refuse AWS's newer checksums. The signature covers each request's body.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    parameter_validation=False,
)
NO_ANSWER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    TransferError,
)
UNSUPPORTED_CODES = "NotImplemented", "InvalidArgument", "InvalidRequest"
# These errors pass, although they come with a status that says otherwise.
TEMPORARY_CODES = "RequestTimeout", "ConditionalRequestConflict", "InternalError", "SlowDown"


class S3Store(ObjectStore):
    part_bytes = 10 << 20  # An object has at most 10,000 parts.
    parts_at_once = 4
    access_remedy = (
        "Check the credentials and their rights. On a cluster, every node needs its own. "
        "For a requester-pays bucket, set AWS_REQUEST_PAYER=requester."
    )

    def __init__(self, bucket: str, settings: dict[str, str]) -> None:
        attempts = settings.get("AWS_MAX_ATTEMPTS")
        require(
            not attempts or (attempts.isdecimal() and int(attempts)),
            f'AWS_MAX_ATTEMPTS must be 1 or more, not "{attempts}"',
        )
        self._patience: Any = {"attempts": int(attempts)} if attempts else {"seconds": RETRY_SECONDS}
        self._common = {"Bucket": bucket}
        if settings.get("AWS_REQUEST_PAYER", "").lower() in ("requester", "true"):
            self._common["RequestPayer"] = "requester"
        self._has_conditional_writes = True
        try:
            self._client = _client(settings)
        except (BotoCoreError, ValueError) as error:
            raise self.error(f"s3://{bucket}", 403, str(error)) from None

    def stat(self, uri: str) -> Entry | None:
        with suppress(FileNotFoundError):
            if key := key_of(uri):
                found = self.request("head_object", uri, Key=key)
                return _entry({**found, "Key": key, "Size": found["ContentLength"]})
        return None

    def is_folder(self, uri: str) -> bool:
        with suppress(FileNotFoundError):
            return any(page.get("Contents") or not key_of(uri) for page in self._pages(uri, MaxKeys=1))
        return False

    def children(self, uri: str) -> list[Entry]:
        files, folders = [], []
        with suppress(FileNotFoundError):
            for page in self._pages(uri, Delimiter="/"):
                # Some tools mark a folder with an empty object whose name ends in a slash.
                files += [_entry(item) for item in page.get("Contents", []) if not item["Key"].endswith("/")]
                folders += [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        return files + self.folders(uri, folders)

    def read(self, uri: str, start: int, size: int | None, version: str = "") -> bytes:
        options: Any = {"IfMatch": version} if version else {}
        if start or size is not None:
            options["Range"] = f"bytes={start}-{'' if size is None else start + size - 1}"
        # A range that starts after the end is answered with 416.
        found = self.request("get_object", uri, expected=[416], Key=key_of(uri), **options)
        return bytes(found.get("Body", b""))

    def put(self, uri: str, data: bytes, guard: Guard = unguarded) -> None:
        self.request("put_object", uri, guard=guard, Key=key_of(uri), Body=data, ContentType=BINARY)

    def create(self, uri: str, data: bytes) -> bool:
        if not self._has_conditional_writes:
            return False
        options: Any = {"Key": key_of(uri), "Body": data, "ContentType": BINARY, "IfNoneMatch": "*"}
        answer = self.request("put_object", uri, [400, 412, 501], **options)
        if _status(answer) == 501 or answer.get("Error", {}).get("Code") in UNSUPPORTED_CODES:
            self._has_conditional_writes = False
        return _status(answer) == 200

    def upload(self, uri: str) -> "_Upload":
        return _Upload(self, uri)

    def copy(self, source: str, entry: Entry, target: str, guard: Guard) -> None:
        origin = {"Bucket": self._common["Bucket"], "Key": key_of(source)}
        if entry.size <= COPY_BYTES:
            self.request("copy_object", target, guard=guard, Key=key_of(target), CopySource=origin)
            return
        upload = self.upload(target)
        try:
            for number, start in enumerate(range(0, entry.size, COPY_BYTES)):
                upload.copy(number, range(entry.size)[start : start + COPY_BYTES], origin)
            guard()
            upload.finish()
        finally:
            upload.abandon()

    def abort_uploads(self, folder: str, is_ours: Callable[[str], bool]) -> None:
        """S3 bills for an unfinished upload, and whoever began it could still finish it."""
        prefix = _prefix(folder)

        def abort(upload: dict[str, Any]) -> None:
            if is_ours(upload["Key"].removeprefix(prefix)):
                self.abort(upload["Key"], upload["UploadId"])

        with suppress(BotoCoreError, ClientError):  # This needs rights that writing does not.
            pages = self._client.get_paginator("list_multipart_uploads").paginate(
                **self._common, Prefix=prefix
            )
            list(concurrently(abort, [upload for page in pages for upload in page.get("Uploads", [])]))

    def abort(self, key: str, upload_id: str) -> None:
        with suppress(BotoCoreError, ClientError):
            self._client.abort_multipart_upload(**self._common, Key=key, UploadId=upload_id)

    def delete(self, uris: Sequence[str], guard: Guard = unguarded) -> Iterator[Sequence[str]]:
        def delete_batch(start: int) -> Sequence[str]:
            batch = uris[start : start + DELETES_PER_REQUEST]
            keys = [{"Key": key_of(uri)} for uri in batch]
            self.request("delete_objects", batch[0], guard=guard, Delete={"Objects": keys, "Quiet": True})
            return batch

        # S3 takes about 3,500 deletions a second, so more at once would only be told to slow down.
        return concurrently(delete_batch, range(0, len(uris), DELETES_PER_REQUEST), at_once=3)

    def request(
        self, operation: str, uri: str, expected: Sequence[int] = (), guard: Guard = unguarded, **options: Any
    ) -> dict[str, Any]:
        """Make a request, with retries. A failure with an expected status is returned like a success."""

        def attempt() -> dict[str, Any]:
            try:
                answer: dict[str, Any] = getattr(self._client, operation)(**self._common, **options)
            except ClientError as error:
                if (
                    _status(error.response) in expected
                    and error.response["Error"]["Code"] != "RequestTimeout"
                ):
                    return dict(error.response)
                raise
            for failure in answer.get("Errors", []):  # A batch can fail in part, and still be answered 200.
                raise ClientError({"Error": failure, "ResponseMetadata": {"HTTPStatusCode": 403}}, operation)
            return answer | {"Body": answer["Body"].read()} if "Body" in answer else answer

        try:
            return patiently(
                attempt, lambda error: is_temporary(_failure(error)[0]), guard=guard, **self._patience
            )
        except (BotoCoreError, ClientError, TransferError) as error:
            raise self.error(uri, *_failure(error)) from None

    def _pages(self, uri: str, **options: Any) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self.request("list_objects_v2", uri, Prefix=_prefix(uri), **options))
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]


class _Upload:
    def __init__(self, store: S3Store, uri: str) -> None:
        self._store, self._uri, self._key = store, uri, key_of(uri)
        self._id = store.request("create_multipart_upload", uri, Key=self._key, ContentType=BINARY)[
            "UploadId"
        ]
        self._etags: dict[int, str] = {}
        self._is_finished = False

    def write(self, number: int, data: bytes) -> None:
        self._etags[number + 1] = self._request("upload_part", PartNumber=number + 1, Body=data)["ETag"]

    def copy(self, number: int, span: range, origin: dict[str, str]) -> None:
        wanted = f"bytes={span.start}-{span.stop - 1}"
        answer = self._request(
            "upload_part_copy", PartNumber=number + 1, CopySource=origin, CopySourceRange=wanted
        )
        self._etags[number + 1] = answer["CopyPartResult"]["ETag"]

    def finish(self) -> bool:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in sorted(self._etags.items())]
        self._request("complete_multipart_upload", MultipartUpload={"Parts": parts})
        self._is_finished = True
        return True

    def abandon(self) -> None:
        if not self._is_finished:
            self._store.abort(self._key, self._id)

    def _request(self, operation: str, **options: Any) -> dict[str, Any]:
        try:
            return self._store.request(operation, self._uri, Key=self._key, UploadId=self._id, **options)
        except FileNotFoundError:
            raise StoreError(f"the upload of {self._uri} was aborted; is another run using it?") from None


def _client(settings: dict[str, str]) -> Any:
    session, endpoint = _session(), settings.get("AWS_ENDPOINT_URL_S3")
    is_told = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
    client = session.create_client(
        "s3",
        settings.get("AWS_REGION"),
        endpoint_url=endpoint and (endpoint if "://" in endpoint else f"https://{endpoint}"),
        verify=None if is_told else ssl.get_default_verify_paths().cafile,  # Trust what the system trusts.
        config=CONFIG if session.get_credentials() else CONFIG.merge(Config(signature_version=UNSIGNED)),
    )
    # Asking before each body is sent would double the wait for a small object.
    client.meta.events.unregister("before-call.s3", botocore.handlers.add_expect_header)
    client.meta.events.register("before-sign.s3.DeleteObjects", _add_md5)
    return client


def _session() -> Any:
    """Keys in the environment need no profile, so a name that is empty or unknown does not matter then."""
    # By default a node's role is looked up only once, which can fail when many workers start together.
    attempts = "metadata_service_num_attempts"
    variables: dict[str, Any] = {attempts: (attempts, "AWS_METADATA_SERVICE_NUM_ATTEMPTS", 3, int)}
    session = botocore.session.Session(variables)
    if session.profile in (None, *session.available_profiles):
        return session
    if session.profile and not os.getenv("AWS_ACCESS_KEY_ID"):
        raise exceptions.ProfileNotFound(profile=session.profile)
    return botocore.session.Session(variables | {"profile": (None, None, None, None)})


def _add_md5(request: Any, **_: object) -> None:
    """Older services refuse a batch of deletions without this header."""
    md5 = hashlib.md5(request.body, usedforsecurity=False)
    request.headers["Content-MD5"] = base64.b64encode(md5.digest()).decode()


def _failure(error: Exception) -> tuple[int | None, str]:
    """Return the status that the error stands for, and its cause."""
    if isinstance(error, ClientError):
        code, message = (error.response.get("Error", {}).get(part) for part in ("Code", "Message"))
        return 503 if code in TEMPORARY_CODES else _status(error.response), f"{code}: {message}"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return 400, f"{error}; if the server has a private certificate, set AWS_CA_BUNDLE to its authority's"
    return None if isinstance(error, NO_ANSWER) else 403, str(error)


def _status(answer: dict[str, Any]) -> int:
    return int(answer["ResponseMetadata"]["HTTPStatusCode"])


def _prefix(folder: str) -> str:
    return f"{key_of(folder)}/".lstrip("/")


def _entry(item: dict[str, Any]) -> Entry:
    modified = nanoseconds(item["LastModified"]) // 10**6 * 10**6  # Stored revisions have milliseconds.
    return Entry(item["Key"].rpartition("/")[2], item["Size"], modified, item.get("ETag", ""))

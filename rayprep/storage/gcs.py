"""Google Cloud Storage, through Google's own client."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from google.api_core.exceptions import (
    GoogleAPICallError,
    NotFound,
    PreconditionFailed,
    RequestRangeNotSatisfiable,
    RetryError,
)
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY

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
from rayprep.storage.store import ChangedError, Entry, Guard, unguarded

RETRY = DEFAULT_RETRY.with_timeout(RETRY_SECONDS).with_delay(initial=0.2, maximum=10)
LISTED_FIELDS = "items(name,size,updated,generation),prefixes,nextPageToken"


class GcsStore(ObjectStore):
    part_bytes = 32 << 20  # The parts of an object go one after another, so they are large.
    access_remedy = (
        "Check the credentials and their rights. On a cluster, every node needs its own. "
        "For a requester-pays bucket, set GOOGLE_CLOUD_QUOTA_PROJECT to the project that pays."
    )

    def __init__(self, bucket: str, settings: dict[str, str]) -> None:
        try:
            client = storage.Client(project=None)  # It follows STORAGE_EMULATOR_HOST by itself.
        except DefaultCredentialsError:
            client = storage.Client.create_anonymous_client()
        # Otherwise it asks for the bucket's own metadata, for tracing, which a reader may have no right to.
        client._bucket_metadata_cache = None
        for adapter in client._http.adapters.values():
            adapter.init_poolmanager(1, CONNECTIONS)  # It would keep only ten.
        self._bucket = client.bucket(bucket, user_project=settings.get("GOOGLE_CLOUD_QUOTA_PROJECT"))

    def stat(self, uri: str) -> Entry | None:
        with self._errors(uri):
            blob = self._bucket.get_blob(key_of(uri), retry=RETRY) if key_of(uri) else None
        return _entry(blob) if blob else None

    def is_folder(self, uri: str) -> bool:
        with suppress(FileNotFoundError), self._errors(uri):
            return bool(next(iter(self._list(uri, max_results=1)), None) or not key_of(uri))
        return False

    def children(self, uri: str) -> list[Entry]:
        with suppress(FileNotFoundError), self._errors(uri):
            listing = self._list(uri, delimiter="/")
            # Some tools mark a folder with an empty object whose name ends in a slash.
            files = [_entry(blob) for blob in listing if not blob.name.endswith("/")]
            return files + self.folders(uri, listing.prefixes)
        return []

    def read(self, uri: str, start: int, size: int | None, version: str = "") -> bytes:
        with self._errors(uri), suppress(RequestRangeNotSatisfiable):
            data: bytes = self._blob(uri).download_as_bytes(
                start=start,
                end=None if size is None else start + size - 1,
                if_generation_match=int(version) if version else None,
                raw_download=True,
                single_shot_download=True,  # Otherwise it reads 8 kB at a time, in Python.
                checksum=None,  # The store has none for a range.
                retry=RETRY,
            )
            return data
        return b""

    def put(self, uri: str, data: bytes, guard: Guard = unguarded) -> None:
        with self._errors(uri):
            _guarded(lambda: self._blob(uri).upload_from_string(data, BINARY, retry=None), guard)

    def create(self, uri: str, data: bytes) -> bool:
        with self._errors(uri), suppress(PreconditionFailed):
            self._blob(uri).upload_from_string(data, BINARY, if_generation_match=0, retry=RETRY)
            return True
        return False

    def upload(self, uri: str) -> "_Upload":
        """The upload can replace only the object that is there now, however late it is finished."""
        generation = int(entry.version) if (entry := self.stat(uri)) else 0
        writer = self._blob(uri).open("wb", self.part_bytes, if_generation_match=generation, retry=RETRY)
        return _Upload(writer, functools.partial(self._errors, uri))

    def copy(self, source: str, entry: Entry, target: str, guard: Guard) -> None:
        def rewrite() -> None:
            blob, origin = self._blob(target), self._blob(source)
            options: Any = {"if_source_generation_match": int(entry.version), "retry": None}
            token = blob.rewrite(origin, **options)[0]
            while token:  # A large object takes several requests.
                token = blob.rewrite(origin, token, **options)[0]

        with self._errors(target):
            _guarded(rewrite, guard)

    def delete(self, uris: Sequence[str], guard: Guard = unguarded) -> Iterator[Sequence[str]]:
        def delete_one(uri: str) -> Sequence[str]:
            with self._errors(uri), suppress(NotFound):
                _guarded(lambda: self._blob(uri).delete(retry=None), guard)
            return [uri]

        return concurrently(delete_one, uris)

    def _blob(self, uri: str) -> Any:
        return self._bucket.blob(key_of(uri))

    def _list(self, uri: str, **options: Any) -> Any:
        prefix = f"{key_of(uri)}/" if key_of(uri) else None
        return self._bucket.list_blobs(prefix=prefix, fields=LISTED_FIELDS, retry=RETRY, **options)

    @contextmanager
    def _errors(self, uri: str) -> Iterator[None]:
        try:
            yield
        except GoogleAPICallError as error:
            needs_payer = error.code == 400 and "requester pays" in error.message.lower()
            raise self.error(uri, 403 if needs_payer else error.code, error.message) from None
        except InvalidResponse as error:
            raise self.error(uri, error.response.status_code, f"HTTP {error.response.status_code}") from None
        except (RetryError, TransportError, DataCorruption) as error:
            raise self.error(uri, None, str(getattr(error, "cause", error))) from None
        except GoogleAuthError as error:
            raise self.error(uri, 401, str(error)) from None


class _Upload:
    def __init__(self, writer: Any, errors: Callable[[], Any]) -> None:
        self._writer, self._errors = writer, errors
        self._is_beaten = False

    def write(self, number: int, data: bytes) -> None:
        self._unless_beaten(functools.partial(self._writer.write, data))

    def finish(self) -> bool:
        self._unless_beaten(self._writer.close)
        return not self._is_beaten

    def abandon(self) -> None:
        """A writer that is still open when it is collected would finish its upload, with what it has."""
        if not self._writer.closed:
            try:
                self._writer.terminate()
            except Exception:
                self._writer.close = lambda: None  # The store could not be told, so the writer stayed open.

    def _unless_beaten(self, step: Callable[[], object]) -> None:
        try:
            with self._errors():
                if not self._is_beaten:
                    step()
        except ChangedError:
            self._is_beaten = True


def _guarded(change: Callable[[], object], guard: Guard) -> None:
    """Retry a change here, since the client's own retries would not ask the guard."""

    def may_pass(error: Exception) -> bool:
        if isinstance(error, GoogleAPICallError):
            return is_temporary(error.code)
        return isinstance(error, OSError | TransportError)

    patiently(change, may_pass, seconds=RETRY_SECONDS, guard=guard)


def _entry(blob: Any) -> Entry:
    return Entry(blob.name.rpartition("/")[2], blob.size, nanoseconds(blob.updated), str(blob.generation))

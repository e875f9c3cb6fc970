"""Reading from the Hugging Face Hub.

The hub limits calls of its API far more tightly than downloads. So a store is fixed to one commit, lists
each folder once, and reads a file without any call of the API.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import httpx2
from huggingface_hub import HfApi, HfUri, hf_hub_url, parse_hf_uri
from huggingface_hub.errors import HfHubHTTPError, HfUriError, OfflineModeIsEnabled, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from rayprep.errors import RayprepError
from rayprep.storage.concurrency import Result
from rayprep.storage.remote import ChooseFolders, RemoteStore, all_folders, is_temporary, patiently
from rayprep.storage.store import Entry, Guard, StoreError, unguarded

RETRIES = 16  # With the waits below, this outlasts the five minutes for which the hub counts requests.
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 30.0
REQUEST_SECONDS = 60


def repository_of(uri: str) -> str:
    """Return the URI of the repository that holds this file or folder, with the branch if one is named."""
    return uri.removesuffix(_parsed(uri).path_in_repo).rstrip("/")


class HubStore(RemoteStore):
    range_bytes = first_range_bytes = 32 << 20
    ranges_ahead = 1
    access_remedy = (
        "Check the name. If the repository is private or gated, set HF_TOKEN to a token that may read it. "
        "On a cluster, every node needs the token."
    )

    def __init__(self, commit: str | None, settings: dict[str, str]) -> None:
        self._commit = commit
        self._api = HfApi(endpoint=settings.get("HF_ENDPOINT"))
        self._listings: dict[str, dict[str, Entry]] = {}
        self._lock = threading.Lock()

    def latest_commit(self, uri: str) -> str:
        """A bucket of the hub has no commits. It gets a new name each time, so that it is listed again."""
        if (repo := _parsed(uri)).is_bucket:
            return uuid.uuid4().hex
        only_commit: Any = ["sha"]  # Otherwise the answer lists every file.
        with self._errors(uri):
            info = _patiently(
                lambda: self._api.repo_info(
                    repo.id, revision=repo.revision, repo_type=repo.type, expand=only_commit
                )
            )
        return str(info.sha)

    def stat(self, uri: str) -> Entry | None:
        entry = self._entry(uri)
        return None if entry is None or entry.is_folder else entry

    def is_folder(self, uri: str) -> bool:
        return bool((entry := self._entry(uri)) and entry.is_folder)

    def children(self, uri: str) -> list[Entry]:
        return list(self._listing(uri).values())

    def walk(self, uri: str, choose: ChooseFolders = all_folders) -> Iterator[tuple[str, list[Entry]]]:
        with self._lock:
            self._list(uri, recursive=True)
        return super().walk(uri, choose)

    def read(self, uri: str, start: int, size: int | None, version: str = "") -> bytes:
        file, stop = _parsed(uri), None if size is None else start + size
        if file.is_bucket:
            url = file.to_url(self._api.endpoint).replace(f"{file.id}/tree/", f"{file.id}/resolve/", 1)
        else:
            url = hf_hub_url(
                file.id,
                file.path_in_repo,
                repo_type=file.type,
                revision=self._commit,
                endpoint=self._api.endpoint,
            )
        with self._errors(uri):
            response = http_backoff(
                "GET",
                url,
                headers={**build_hf_headers(), "Range": f"bytes={start}-{'' if stop is None else stop - 1}"},
                timeout=REQUEST_SECONDS,
                max_retries=RETRIES,
                base_wait_time=FIRST_WAIT_SECONDS,
                max_wait_time=LONGEST_WAIT_SECONDS,
            )
            if response.status_code == 416:  # The range starts after the end.
                return b""
            hf_raise_for_status(response)
        return response.content if response.status_code == 206 else response.content[start:stop]

    def is_unchanged(self, uri: str, listed: Entry) -> bool:
        if not (file := _parsed(uri)).is_bucket:
            return True  # A commit never changes.
        with self._errors(uri):
            found = _patiently(lambda: list(self._api.get_bucket_paths_info(file.id, [file.path_in_repo])))
        return [item.xet_hash for item in found] == [listed.version]

    def delete(self, uris: Sequence[str], guard: Guard = unguarded) -> Iterator[Sequence[str]]:
        raise StoreError("rayprep only reads from hf://")

    def _entry(self, uri: str) -> Entry | None:
        folder, _, name = uri.rpartition("/")
        return self._listing(folder).get(name) if _parsed(uri).path_in_repo else Entry(name, is_folder=True)

    def _listing(self, uri: str) -> dict[str, Entry]:
        with self._lock:
            if uri not in self._listings:
                self._list(uri, recursive=False)
            return self._listings[uri]

    def _list(self, uri: str, *, recursive: bool) -> None:
        folder, root, listings = _parsed(uri), repository_of(uri), {uri: dict[str, Entry]()}

        def items() -> list[Any]:
            path = folder.path_in_repo
            if folder.is_bucket:
                return list(self._api.list_bucket_tree(folder.id, path and f"{path}/", recursive=recursive))
            options: Any = {"recursive": recursive, "revision": self._commit, "repo_type": folder.type}
            with suppress(RemoteEntryNotFoundError):
                return list(self._api.list_repo_tree(folder.id, path, **options))
            return []

        with self._errors(uri):
            for item in _patiently(items):
                content = getattr(item, "blob_id", None) or getattr(item, "xet_hash", None)
                parent, _, name = f"{root}/{item.path}".rpartition("/")
                entry = Entry(name, item.size, None, content) if content else Entry(name, is_folder=True)
                listings.setdefault(parent, {})[name] = entry
                while len(parent) > len(uri):  # A bucket's listing leaves out the folders.
                    parent, _, name = parent.rpartition("/")
                    listings.setdefault(parent, {})[name] = Entry(name, is_folder=True)
        self._listings |= listings

    @contextmanager
    def _errors(self, uri: str) -> Iterator[None]:
        try:
            yield
        except RemoteEntryNotFoundError:
            raise self.error(uri, 404, "") from None
        except HfHubHTTPError as error:
            status = error.response.status_code
            cause = f"the hub answered {status} ({error.server_message or error.response.reason_phrase})"
            # The hub gives the same answer for what is missing and for what is private.
            raise self.error(uri, 403 if status == 404 else status, cause) from None
        except httpx2.HTTPError as error:
            raise self.error(uri, None, str(error)) from None
        except OfflineModeIsEnabled:
            raise StoreError(f"{uri} cannot be read while HF_HUB_OFFLINE is set") from None


def _parsed(uri: str) -> HfUri:
    try:
        return parse_hf_uri(uri)
    except HfUriError:
        raise RayprepError(
            f"{uri} names no repository; write hf://datasets/OWNER/NAME, with no wildcard in that part"
        ) from None


def _patiently(call: Callable[[], Result]) -> Result:
    """Wait out a rate limit or an outage. The hub's client does that for downloads, but not for its API."""
    return patiently(
        call,
        lambda error: (
            isinstance(error, httpx2.TransportError)
            or (isinstance(error, HfHubHTTPError) and is_temporary(error.response.status_code))
        ),
        attempts=RETRIES + 1,
        waits=(FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS),
    )

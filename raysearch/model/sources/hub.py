"""Where a model's files are: in a folder, or in the hub's cache at one commit, which is completed as they are needed.

Nothing here asks for a listing of a repository, which a mirror may not serve.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError

from raysearch.errors import ModelUnavailable, UserError, is_disk_full, suggest
from raysearch.model.sources import weight_files
from raysearch.model.sources.metadata_cache import recall, remember
from raysearch.model.sources.placeholders import is_placeholder

if TYPE_CHECKING:
    from raysearch.runs.pins import Pin

_CONFIG = "config.json"


def source_of(name: str, pins: Sequence[Pin] = ()) -> Source:
    """Return the source of a folder, or of a hub name with an optional `@revision`. It keeps to that name's pin."""
    pin = next((pin for pin in pins if pin.name == name), None)
    was_a_folder = pin is not None and pin.revision is None and not pin.moved
    if was_a_folder or name.startswith(("/", ".", "~")) or Path(name).is_dir():
        return Source(name, pin)
    return _OnTheHub(name, pin)


def _advice_for_missing(folder: Path) -> str:
    on_the_hub = "For a model on the hub whose name looks like a folder here, write OWNER/NAME@main."
    neighbours = [config.parent.name for config in folder.parent.glob(f"*/{_CONFIG}")]
    return f"{suggest(folder.name, neighbours)} {on_the_hub}" if neighbours else on_the_hub


def _asked_for_metadata(url: str, wait_for_network: bool) -> hub.HfFileMetadata:
    """Ask the hub about a file. A hub that answers that it is busy is always asked again, as its client sees fit.

    One that cannot be reached is not, unless `wait_for_network` is set, so that a cached model loads at once offline.
    """
    try:
        return hub.get_hf_file_metadata(url, retry_on_errors=wait_for_network)
    except HfHubHTTPError as error:
        is_busy = error.response.status_code == 429 or error.response.status_code >= 500
        if wait_for_network or not is_busy:
            raise
    return hub.get_hf_file_metadata(url, retry_on_errors=True)


class Source:
    """A model in a local folder. `_OnTheHub` overrides what differs for a model on the hub."""

    def __init__(self, name: str, pin: Pin | None) -> None:
        self.name = name
        self.pin = pin
        self.repository = name
        self.revision: str | None = None
        self._unreached: ModelUnavailable | None = None

    @functools.cached_property
    def folder(self) -> Path:
        """The model's folder. It has config.json, but perhaps nothing else yet."""
        folder = Path(self.name).expanduser()
        if not folder.is_dir() and is_placeholder(self.name):
            raise ModelUnavailable(
                f"{self.name} stands for a base model that was a folder on the machine that made this export. "
                f"Give yours with --set KEY=FOLDER, where KEY is the one of model.encoder, model.lm and model.name "
                "that has this value in the export's README.md."
            )
        if not folder.is_dir():
            raise ModelUnavailable(f"The model folder {self.name} does not exist. {_advice_for_missing(folder)}")
        if not (folder / _CONFIG).is_file():
            raise ModelUnavailable(f"{folder} is not a model folder: it needs config.json and its weights.")
        self._require_pinned(folder)
        return folder

    def completed(self, part: str, fetch: Callable[..., object]) -> Path:
        """Return the folder, once it has the files that `fetch(repository, revision=...)` downloads.

        `fetch` is called only once for each `part` of a model on the hub, and never for a local folder.
        """
        return self.folder

    def unreached(self, fault: UserError) -> UserError:
        """Add to the error of a part that did not load the reason, if any, why its files could not be fetched."""
        return ModelUnavailable(f"{fault} {self._unreached}") if self._unreached else fault

    def weights(self) -> list[str]:
        """Return the names of the weight files. They are then in the folder, and have been checked against the pin."""
        with self._reading():
            if not (files := self._local_weight_files(self.folder)):
                raise ModelUnavailable(f"{self.folder} is not a model folder: it needs config.json and its weights.")
        return files

    def fingerprints(self) -> dict[str, str]:
        """Return the SHA-256 of each weight file. For a model on the hub, the files need not be downloaded."""
        with self._reading():
            return weight_files.fingerprints(self.folder, self.weights())

    def commit(self) -> str | None:
        return None

    def state(self) -> list[str]:
        """Return the sizes and times of the files that could change under the same pin."""
        return [weight_files.state_of(path) for path in sorted(self.folder.iterdir()) if path.is_file()]

    def require_unchanged(self) -> None:
        """Raise `ModelUnavailable` if this machine has other weights than the pinned ones. Nothing is fetched."""
        folder = Path(self.name).expanduser()
        if (folder / _CONFIG).is_file():
            self._require_pinned(folder)

    def _entries(self, folder: Path) -> Sequence[str]:
        """Return the files that could be the weights or their index. With a pin, only its format counts."""
        entries = weight_files.entries(folder)
        if not self.pin:
            return entries
        is_safe = any(map(weight_files.is_safetensors, self.pin.weights))
        return [entry for entry in entries if weight_files.is_safetensors(entry) == is_safe]

    def _local_weight_files(self, folder: Path) -> list[str]:
        return weight_files.first_complete_entry(folder, [*self._entries(folder), *weight_files.entries(folder)])

    def _require_pinned(self, folder: Path) -> None:
        with self._reading():
            if not self.pin:
                return
            files = self._local_weight_files(folder)
            if not files:
                return
            actual = weight_files.fingerprints(folder, files)
            pinned = self.pin.weights
        differing = [file for file in actual | pinned if actual.get(file) != pinned.get(file)]
        if differing:
            file = differing[0]
            now = actual.get(file, "none")[:12]
            then = pinned.get(file, "none")[:12]
            raise ModelUnavailable(
                f"{self.name} has other weights than the run was trained on: the SHA-256 of {folder / file} is {now}, "
                f"and the record has {then}. Put the recorded weights there, or train a new run on these."
            )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError) as error:
            raise ModelUnavailable(f"The files of the model {self.name} cannot be read: {error!r}") from None


class _OnTheHub(Source):
    """A model on the hub. Its folder is one commit's snapshot in the hub's cache."""

    def __init__(self, name: str, pin: Pin | None) -> None:
        super().__init__(name, pin)
        self.repository, _, asked = name.partition("@")
        self._asked = asked or "main"
        pinned_revision = pin.revision if pin else None
        self.revision = pinned_revision or asked or None
        # The hub's cache makes a path of the revision, which must not lead out of it.
        if any(revision.startswith("/") or ".." in revision for revision in (asked, self.revision or "")):
            raise ModelUnavailable(f"The model {name!r} is asked for at {self.revision!r}, which is no revision.")

    @functools.cached_property
    def folder(self) -> Path:
        is_pinned = bool(self.pin and self.pin.revision)
        cached = self._cached()
        if cached and (is_pinned or recall(["used", str(cached)])):
            return cached
        with self._fetching():
            # Another program cached it. It stays in use, unless the hub has moved on and could not complete it.
            if cached:
                with contextlib.suppress(Exception):
                    if self._served(cached.name, wait_for_network=False) is None:
                        cached = None
            revision = self._revision_for(self.revision) if is_pinned and self.revision else self._asked
            folder = cached or self._download(_CONFIG, revision).parent
        remember(["used", str(folder)], True)
        return folder

    def completed(self, part: str, fetch: Callable[..., object]) -> Path:
        # A file's absence from the cache does not tell whether the hub has it, so a whole fetch is remembered.
        cache_key = ["fetched", str(self.folder), part]
        files = recall(cache_key)
        if files and all((self.folder / file).exists() for file in files):
            return self.folder
        try:
            with self._fetching():
                revision = self._revision_for(self.folder.name, wait_for_network=False)
        except ModelUnavailable as error:
            self._unreached = error
            return self.folder  # it may have all of the files anyway, which its loader will find out
        with self._fetching():
            fetch(self.repository, revision=revision)
        remember(cache_key, [path.name for path in self.folder.iterdir() if not path.name.startswith(".")])
        return self.folder

    def weights(self) -> list[str]:
        with self._fetching():
            if not self._local_weight_files(self.folder):
                revision = self._revision_for(self.folder.name)
                extras = [file for file in ["generation_config.json"] if self._metadata(file, revision)]
                for file in extras + self._published(revision):
                    self._download(file, revision)
            if not (files := self._local_weight_files(self.folder)):
                raise ModelUnavailable(f"{self.name} changed on the hub while it was being fetched. Try again.")
        self._require_pinned(self.folder)
        return files

    def fingerprints(self) -> dict[str, str]:
        if self.pin:
            return self.pin.weights
        with self._fetching():
            if not self._local_weight_files(self.folder):
                from_hub = self._fingerprints_from_hub()
                if from_hub:
                    return from_hub
        return super().fingerprints()

    def commit(self) -> str | None:
        return self.folder.name

    def state(self) -> list[str]:
        return []

    def require_unchanged(self) -> None:
        if folder := self._cached():
            self._require_pinned(folder)

    def _local_weight_files(self, folder: Path) -> list[str]:
        return weight_files.first_complete_entry(folder, self._entries(folder))

    def _cached(self) -> Path | None:
        with self._fetching():
            answer = hub.try_to_load_from_cache(self.repository, _CONFIG, revision=self.revision)
        return Path(answer).parent if isinstance(answer, str) else None

    def _fingerprints_from_hub(self) -> dict[str, str] | None:
        """Return the weight files' SHA-256 without downloading them: the hub's ETag of a large file is its SHA-256.

        Returns None for a mirror that has tags of its own.
        """
        cache_key = ["fingerprints", str(self.folder)]
        if not (tags := recall(cache_key)):
            revision = self._revision_for(self.folder.name)
            tags = {file: getattr(self._metadata(file, revision), "etag", "") for file in self._published(revision)}
            if not all(re.fullmatch("[0-9a-f]{64}", tag or "") for tag in tags.values()):
                return None
            remember(cache_key, tags)
        return tags

    def _published(self, revision: str) -> list[str]:
        """Return the names of the weight files on the hub."""
        entry = next((file for file in self._entries(self.folder) if self._metadata(file, revision)), None)
        if entry is None:
            raise ModelUnavailable(f"{self.name} has no weights, such as {self._entries(self.folder)[0]}, on the hub.")
        if entry.endswith(weight_files.INDEX):
            self._download(entry, revision)
        return weight_files.shards(self.folder, entry)

    def _served(self, commit: str, wait_for_network: bool) -> str | None:
        """Return the name under which the hub serves that commit, if any. A mirror may know it only by its branch."""
        if self._metadata(_CONFIG, commit, wait_for_network):
            return commit
        answer = _asked_for_metadata(hub.hf_hub_url(self.repository, _CONFIG, revision=self._asked), wait_for_network)
        return self._asked if answer.commit_hash == commit else None

    def _revision_for(self, commit: str, wait_for_network: bool = True) -> str:
        if not (revision := self._served(commit, wait_for_network)):
            raise ModelUnavailable(
                f"{self.name} is needed at revision {commit}, which {hub.constants.ENDPOINT} no longer serves. "
                "Set HF_ENDPOINT to a hub that has it, or copy it from another machine's HF_HOME."
            )
        return revision

    def _metadata(self, file: str, revision: str, wait_for_network: bool = True) -> hub.HfFileMetadata | None:
        """Return a file's metadata, or None if the hub has no such file."""
        try:
            return _asked_for_metadata(hub.hf_hub_url(self.repository, file, revision=revision), wait_for_network)
        except HfHubHTTPError as error:
            if error.response.status_code in (400, 403, 404) and not isinstance(error, GatedRepoError):
                return None
            raise

    def _download(self, file: str, revision: str) -> Path:
        return Path(hub.hf_hub_download(self.repository, file, revision=revision))

    @contextlib.contextmanager
    def _fetching(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # the hub client has no common base for its errors and its HTTP library's
            if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
                raise ModelUnavailable(
                    f"The model {self.name!r} is gated. Accept its terms on the hub, and set HF_TOKEN on every node."
                ) from None
            if is_disk_full(error):
                raise ModelUnavailable(
                    f"The model {self.name!r} could not be downloaded, because the disk of "
                    f"{hub.constants.HF_HUB_CACHE} is full. Make room there, or set HF_HOME to another folder."
                ) from None
            cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise ModelUnavailable(
                f"The model {self.name!r} is not a folder, and could not be downloaded from {hub.constants.ENDPOINT}: "
                f"{cause}. Check its name, the network, HF_ENDPOINT and, for a private model, HF_TOKEN."
            ) from None

"""Encoder features that the nodes of a search hand to each other through its run folder.

They enter each node's cache, which serves all of the user's runs. A folder may come from anyone, so they are signed.
"""

import contextlib
import hmac
import secrets
from pathlib import Path

from raysearch.atomic_files import write_atomically
from raysearch.features.cache import cache_root
from raysearch.runs.store import Store

_SIZE = 32  # bytes, of the key and of a signature


def signing_key() -> bytes:
    """Return this machine's key. If it is lost, or cannot be stored, nodes that lack features encode them again."""
    path = cache_root() / "shard-key-1"
    key = secrets.token_bytes(_SIZE)

    def write(partial: Path) -> None:
        partial.touch(0o600)
        partial.write_bytes(key)

    with contextlib.suppress(OSError):
        stored_key = path.read_bytes() if path.is_file() else b""
        if len(stored_key) == _SIZE:
            return stored_key
        write_atomically(path, write)
    return key


class Shards:
    def __init__(self, store: Store, key: bytes) -> None:
        self._store = store
        self._key = key

    def _signature(self, name: str, content: bytes) -> bytes:
        return hmac.digest(self._key, name.encode() + content, "sha256")

    def fetch(self, name: str) -> bytes | None:
        """Return the shard, or None if it is missing, damaged or signed with another key."""
        stored = self._store.find(name) or b""
        content = stored[:-_SIZE]
        signature = stored[-_SIZE:]
        return content if hmac.compare_digest(signature, self._signature(name, content)) else None

    def publish(self, name: str, content: bytes) -> None:
        self._store.write(name, content + self._signature(name, content))

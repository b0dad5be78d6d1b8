"""What a run folder holds for people and for other tools. No result is read from these files."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raysearch.atomic_files import writing_to
from raysearch.runs.records import Checkpoint
from raysearch.runs.store import Store

_LOG = "logs/search.log"
_NEXT_SPEC = "next.yaml"


class DerivedFiles:
    """Writes the report, the log, and the files for TensorBoard, Optuna and Ray Tune."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def has_report(self) -> bool:
        return self._store.exists("report.html")

    def report_is_older_than(self, moment: float) -> bool:
        return self._store.modified("report.html") < moment

    def write_report(self, html: str) -> str:
        self._store.write("report.html", html.encode())
        return self._store.address("report.html")

    def write_next_spec(self, text: str) -> None:
        self._store.write(_NEXT_SPEC, text.encode())

    def next_spec(self) -> bytes | None:
        return self._store.read(_NEXT_SPEC) if self._store.exists(_NEXT_SPEC) else None

    def write_study(self, journal: bytes) -> None:
        self._store.write("optuna.journal", journal)

    def write_curve(self, checkpoint: Checkpoint, events: bytes) -> None:
        self._store.write(
            f"tensorboard/t{checkpoint.trial:03d}/events.out.tfevents.{checkpoint.evaluation:06d}", events
        )

    def write_tune_file(self, name: str, content: bytes) -> None:
        self._store.write(f"tune/{name}", content)

    @contextlib.contextmanager
    def log_file(self) -> Iterator[Path]:
        """Give a local file to append the log to. For an object store, it is uploaded at the end."""
        if self._store.local:
            path = self._store.writable(_LOG)
            with writing_to(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            yield path
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log"
            path.write_bytes(self._store.read(_LOG) if self._store.exists(_LOG) else b"")
            try:
                yield path
            finally:
                with contextlib.suppress(OSError):  # a failed upload must not hide why the search ended
                    self.upload_log(path)

    def upload_log(self, path: Path) -> None:
        if not self._store.local:
            self._store.write(_LOG, path.read_bytes())

    @property
    def log_address(self) -> str:
        return self._store.address(_LOG)

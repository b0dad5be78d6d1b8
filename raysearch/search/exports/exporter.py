"""Keep a run's files for other tools up to date: its index, TensorBoard's curves, Optuna's journal, Tune's logs."""

import tempfile
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from raysearch.fairness.measures import SCORES
from raysearch.progress import Say
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.search.exports.tune_loggers import Loggers
from raysearch.search.policy.sampler import build_study
from raysearch.search.policy.search_state import SearchState

_CURVES = (*SCORES, "avg_gap", "gap", "loss_gap", "lambda", "train_loss", "dev_loss")


class Exporter:
    def __init__(self, run: RunFolder, say: Say) -> None:
        self._run = run
        self._say = say
        self._drawn: set[str] = set()  # the checkpoints whose curves are written
        self._warned: set[str] = set()
        self.loggers = Loggers(run.info.spec.search.callbacks, self._warn)

    def _warn(self, name: str, error: Exception) -> None:
        if name not in self._warned:
            self._warned.add(name)
            self._say(f"Warning: {name} failed, and the search goes on. {type(error).__name__}: {error}")

    def _write_curves(self) -> None:
        for checkpoint in self._run.checkpoints():
            if checkpoint.name not in self._drawn:
                self._run.derived.write_curve(checkpoint, curve_events(checkpoint))
                self._drawn.add(checkpoint.name)

    def _copy_tune_files(self) -> None:
        """Copy Tune's logs into the run folder.

        Tune could write there itself, but it would add pickles, and a fault of the store would end it.
        """
        changed = self.loggers.folders
        for folder in {changed.popleft() for _ in range(len(changed))}:
            for path in folder.rglob("*"):
                if path.is_file() and path.suffix != ".pkl":
                    self._run.derived.write_tune_file(path.relative_to(folder.parent).as_posix(), path.read_bytes())

    def refresh(self) -> None:
        """Bring all exports up to date. One that fails is reported once, and does not stop the others."""
        exports = {
            "Writing checkpoints.parquet": self._run.write_index,
            "Writing TensorBoard's curves": self._write_curves,
            "Writing Optuna's journal": lambda: self._run.derived.write_study(study_journal(self._run)),
            "Copying Tune's files": self._copy_tune_files,
        }
        for name, export in exports.items():
            try:
                export()
            except Exception as error:
                self._warn(name, error)


def study_journal(run: RunFolder) -> bytes:
    """Return the study as a journal file, which optuna-dashboard opens."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "journal"
        search_state = SearchState.of_run(run)
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(path)))
        build_study(search_state, list(search_state.trials), storage=storage)
        return path.read_bytes()


def curve_events(checkpoint: Checkpoint) -> bytes:
    """Return a checkpoint's values as a TensorBoard event file.

    The curves are made from the run's records, so a resumed trial has one whole curve.
    """
    row = checkpoint.as_json()
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in _CURVES if row[name] is not None]
    event = Event(wall_time=checkpoint.recorded, step=checkpoint.step, summary=Summary(value=values))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "events"
        writer = RecordWriter(str(path))
        writer.write(event.SerializeToString())
        writer.close()
        return path.read_bytes()

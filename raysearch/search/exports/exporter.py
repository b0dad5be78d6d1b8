"""Keeps a run's derived files up to date."""

from raysearch.progress import Say
from raysearch.runs.folder import RunFolder
from raysearch.search.exports.optuna_journal import study_journal
from raysearch.search.exports.tensorboard import curve_events
from raysearch.search.exports.tune_loggers import Loggers


class Exporter:
    def __init__(self, run: RunFolder, say: Say) -> None:
        self._run, self._say = run, say
        self._drawn, self._warned = set[str](), set[str]()
        self.loggers = Loggers(run.info.spec.search.callbacks, self._warn)

    def _warn(self, name: str, error: Exception) -> None:
        if name not in self._warned:
            self._warned.add(name)
            self._say(f"Warning: {name} failed, and the search goes on. {type(error).__name__}: {error}")

    def _curves(self) -> None:
        for checkpoint in self._run.checkpoints():
            if checkpoint.name not in self._drawn:
                self._run.derived.write_curve(checkpoint, curve_events(checkpoint))
                self._drawn.add(checkpoint.name)

    def _tune_files(self) -> None:
        """Tune could write to the run folder itself, but with pickles, and a fault of the store would end it."""
        changed = self.loggers.folders
        for folder in {changed.popleft() for _ in range(len(changed))}:
            for path in folder.rglob("*"):
                if path.is_file() and path.suffix != ".pkl":
                    self._run.derived.write_tune_file(path.relative_to(folder.parent).as_posix(), path.read_bytes())

    def refresh(self) -> None:
        for name, export in {
            "Writing checkpoints.parquet": self._run.write_index,
            "Writing TensorBoard's curves": self._curves,
            "Writing Optuna's journal": lambda: self._run.derived.write_study(study_journal(self._run)),
            "Copying Tune's files": self._tune_files,
        }.items():
            try:
                export()
            except Exception as error:
                self._warn(name, error)

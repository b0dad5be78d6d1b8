"""The study as a journal file, which optuna-dashboard opens."""

import tempfile
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend

from raysearch.runs.folder import RunFolder
from raysearch.search.policy.ledger import Ledger
from raysearch.search.policy.sampler import build_study


def study_journal(run: RunFolder) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "journal"
        ledger = Ledger.of_run(run)
        build_study(ledger, list(ledger.trials), storage=optuna.storages.JournalStorage(JournalFileBackend(str(path))))
        return path.read_bytes()

"""Where audits are kept: in a run's `audits` folder, or in any other."""

import time
from typing import Any

import pyarrow as pa
from pydantic import Field

from raysearch.atomic_files import file_name
from raysearch.runs.records import read_record
from raysearch.runs.store import Store
from raysearch.schema import Record


class Conclusion(Record):
    """What an audit found."""

    verdict: str
    summary: str
    tables: dict[str, list[dict[str, Any]]]  # rows by column; each audit has tables of its own shape
    unable: dict[str, str]
    notes: list[str]


class AuditResult(Conclusion):
    """An audit's conclusion, with what was audited and on which data."""

    audit: str
    subject: str
    data: str
    recorded: float = Field(default_factory=time.time)


class AuditFolder:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, result: AuditResult, answers: list[dict[str, Any]]) -> str:
        """Store an audit in a new folder, and return its address. With every answer, any figure can be recomputed."""
        folder = f"{result.audit}-{file_name(result.subject)}-{time.time_ns()}"
        names = list(dict.fromkeys(name for answer in answers for name in answer))
        columns = {name: [answer.get(name) for answer in answers] for name in names}
        self._store.write_table(f"{folder}/answers.parquet", pa.table(columns))
        self._store.write_json(f"{folder}/result.json", {"format": 1} | result.as_json())
        return self._store.address(folder)

    def latest(self) -> list[AuditResult]:
        """Return the last result of each audit, for each subject and data set."""
        stored = [read_record(self._store, AuditResult, f"{name}/result.json") for name in self._store.names()]
        newest = {}
        for result in sorted(filter(None, stored), key=lambda result: result.recorded):
            newest[result.audit, result.subject, result.data] = result
        return [newest[key] for key in sorted(newest)]

"""Where audits are kept: in a run's `audits` folder, or in any other."""

import time
from typing import Any

import pyarrow as pa

from raysearch.runs.records import FORMAT
from raysearch.runs.store import Store, file_name


class AuditFolder:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, result: dict[str, Any], answers: list[dict[str, Any]]) -> str:
        """Each audit gets a folder of its own, with every answer, so any figure can be computed again."""
        folder = f"{result['audit']}-{file_name(result['subject'])}-{time.time_ns()}"
        names = list(dict.fromkeys(name for answer in answers for name in answer))
        columns = {name: [answer.get(name) for answer in answers] for name in names}
        self._store.write_table(f"{folder}/answers.parquet", pa.table(columns))
        self._store.write_json(f"{folder}/result.json", {"format": FORMAT, "recorded": time.time()} | result)
        return self._store.address(folder)

    def latest(self) -> list[dict[str, Any]]:
        """The last result of each audit, for each subject and data set."""
        results = filter(None, (self._store.read_json(f"{name}/result.json") for name in self._store.names()))
        newest = {(r["audit"], r["subject"], r["data"]): r for r in sorted(results, key=lambda r: r["recorded"])}
        return [newest[key] for key in sorted(newest)]

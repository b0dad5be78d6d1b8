"""What a run keeps of unseen data: each checkpoint's test predictions, and every look at any such clips."""

import contextlib
import csv
import io
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
from pydantic import Field

from raysearch.corpus.check import DataSummary
from raysearch.corpus.utterances import SPLITS, from_arrow, in_split
from raysearch.errors import UserError
from raysearch.remote import is_address
from raysearch.runs import upgrade
from raysearch.runs.records import RunInfo, read_record
from raysearch.runs.store import Store
from raysearch.schema import Record
from raysearch.text import from_text_cell

_DIGEST_LENGTH = 16  # characters, which tell any two clips apart
_FINGERPRINTS = "fingerprints.parquet"
_COPIES = "test-copies.parquet"


class SplitUse(Record):
    """One look at unseen clips."""

    command: str
    time: float
    clips: list[str] | None = None  # their digests, unless they are the run's test split
    claim: str | None = None
    result: dict[str, Any] | None = None
    file: str = Field("", exclude=True)


class LostClip(NamedTuple):
    """A test clip that the data check left out."""

    group: str | None  # None where the run has not recorded it
    fault: str


def _recorded_uses(store: Store) -> dict[str, SplitUse]:
    """Return the uses that are recorded in this folder, by file name."""
    uses = {}
    for name in store.names("test-uses", ".json"):
        file = f"test-uses/{name}"
        use = read_record(store, SplitUse, file)
        if use:
            uses[file] = use.model_copy(update={"file": file})
    return uses


def _test_clips(store: Store) -> set[str]:
    utterances = from_arrow(store.read_table("utterances.parquet"))
    return {utterance.digest or utterance.id for utterance in in_split(utterances, "test")}


class HeldOut:
    def __init__(self, store: Store, info: RunInfo) -> None:
        self._store = store
        self._info = info

    def predictions(self, checkpoint: str) -> pa.Table | None:
        name = f"checkpoints/{checkpoint}/test-predictions.parquet"
        return self._store.read_table(name) if self._store.exists(name) else None

    def add_predictions(self, checkpoint: str, predictions: pa.Table) -> None:
        self._store.write_table(f"checkpoints/{checkpoint}/test-predictions.parquet", predictions)

    def fingerprints(self) -> dict[str, bytes]:
        """The acoustic fingerprints of the run's clips, by digest. Empty until copies have been looked for."""
        if not self._store.exists(_FINGERPRINTS):
            return {}
        return {row["digest"]: row["fingerprint"] for row in self._store.read_table(_FINGERPRINTS).to_pylist()}

    def record_fingerprints(self, fingerprints: Mapping[str, bytes]) -> None:
        table = pa.table({"digest": list(fingerprints), "fingerprint": list(fingerprints.values())})
        self._store.write_table(_FINGERPRINTS, table)

    def copies(self) -> dict[str, str] | None:
        """Return the split of each copied test clip's original, by id. None until copies have been looked for."""
        if not self._store.exists(_COPIES):
            return None
        return {row["id"]: row["original_split"] for row in self._store.read_table(_COPIES).to_pylist()}

    def record_copies(self, copies: Mapping[str, str]) -> None:
        ids = pa.array(list(copies), pa.string())
        splits = pa.array(list(copies.values()), pa.string())
        self._store.write_table(_COPIES, pa.table({"id": ids, "original_split": splits}))

    def _left_out(self) -> list[dict[str, str]]:
        """Return the rows of `left_out.csv`, checked against the count in `data.json`.

        A CSV file cannot carry a checksum, and a row that went missing would count in favour of a claim.
        """
        name = "left_out.csv"
        summary = read_record(self._store, DataSummary, "data.json")
        content = self._store.find(name)
        if summary is None:
            raise self._store.damaged("data.json")
        if content is None:
            raise self._store.damaged(name)
        try:
            rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        except (ValueError, csv.Error) as error:
            raise self._store.damaged(name, error) from None
        whole_rows = sum(bool(row.get("fault")) and row.get("split") in SPLITS for row in rows)
        if whole_rows != summary.left_out or not content.endswith(b"\n"):
            raise self._store.damaged(name, f"it should list {summary.left_out} clip(s), each on a whole line")
        return rows

    def lost(self) -> list[LostClip]:
        """The test clips that the data check left out."""
        rows = (upgrade.left_out_row(row, self._info.spec.data) for row in self._left_out())
        lost = ((row["group"], row["fault"]) for row in rows if row["split"] == "test")
        return [LostClip(group and from_text_cell(group), fault) for group, fault in lost]

    def _uses_of_origins(self) -> Iterator[tuple[str, SplitUse]]:
        """Yield the uses by the runs that this one started from, if they still exist and share test clips with it."""
        for place in filter(None, (self._info.replay_of, *self._info.learnt_from)):
            if self._store.local and is_address(place):
                continue
            with contextlib.suppress(OSError, UserError):
                origin = Store(place)
                uses = _recorded_uses(origin)
                if uses and _test_clips(origin) & _test_clips(self._store):
                    yield from uses.items()

    def _uses(self) -> dict[str, SplitUse]:
        """A result speaks of its own run's checkpoints, so only the fact of a use passes between runs."""
        theirs = {name: use.model_copy(update={"result": None}) for name, use in self._uses_of_origins()}
        return theirs | _recorded_uses(self._store)

    def uses(self) -> list[SplitUse]:
        """Return the uses by this run and by those that it started from, oldest first."""
        return sorted(self._uses().values(), key=lambda use: use.time)

    def uses_of(self, digests: Sequence[str] | None = None) -> list[SplitUse]:
        """Return the uses that saw any of these clips, or by default those of the test split."""
        if digests is None:
            return [use for use in self.uses() if use.clips is None]
        wanted = {digest[:_DIGEST_LENGTH] for digest in digests}
        return [use for use in self.uses() if not wanted.isdisjoint(use.clips or ())]

    def pass_uses_to(self, store: Store) -> None:
        for name, use in self._uses().items():
            if not store.exists(name):
                store.write_json(name, use.as_json() | {"result": None})

    def begin_use(
        self, command: str, digests: Sequence[str] | None = None, result: dict[str, Any] | None = None
    ) -> SplitUse:
        """Record a use before anything is looked at."""
        clips = None if digests is None else sorted({digest[:_DIGEST_LENGTH] for digest in digests})
        use = SplitUse(command=command, time=time.time(), clips=clips, file=f"test-uses/{time.time_ns()}.json")
        self.record(use, result)
        return use

    def record(self, use: SplitUse, result: dict[str, Any] | None) -> None:
        self._store.write_json(use.file, use.as_json() | {"result": result, "claim": (result or {}).get("claim")})

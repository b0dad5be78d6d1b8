"""`select`: one checkpoint, by a rule on its dev figures."""

from pathlib import Path
from typing import Any

from raysearch.analysis.evidence import Assessed, Evidence
from raysearch.analysis.front import Front
from raysearch.analysis.rule import Rule
from raysearch.analysis.rule import select as by_rule
from raysearch.runs.folder import RunFolder


def select(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    max_recall_gap: float | None = None,
    worst_language: bool = False,
) -> dict[str, Any]:
    """Choose a checkpoint on dev. The run remembers the choice, for `report` and `export`."""
    rule = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language)
    folder = RunFolder.open(run)
    found = by_rule(Front.of_run(folder), rule)
    result = dict.fromkeys(["checkpoint", *(field.alias or name for name, field in Assessed.model_fields.items())])
    if found.chosen:
        folder.write_selection(found.chosen.name, found.reason)
        result = Evidence.of_dev(folder).assessed(found.chosen, found.erm).as_json()
    return result | found.model_dump(exclude={"chosen"})

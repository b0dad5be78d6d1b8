"""`select`: one checkpoint, by a rule on its dev figures."""

import errno
from pathlib import Path
from typing import Any

from raysearch.errors import UserError
from raysearch.results.choice import as_choice
from raysearch.results.evidence import Assessed
from raysearch.results.results import Results
from raysearch.results.rule import Rule
from raysearch.results.rule import select as by_rule
from raysearch.runs.folder import RunFolder


def select(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    max_recall_gap: float | None = None,
    max_group_drop: float | None = None,
    worst_language: bool = False,
    gap: str | None = None,
    save: bool = True,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Choose a checkpoint on dev. The run remembers the choice, for `confirm`, `report` and `export`."""
    rule = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, max_group_drop=max_group_drop)
    folder = RunFolder.open(run, trust_code)
    results = Results(folder, gap, with_groups=max_group_drop is not None)
    found = by_rule(results.front, results.dev, rule, folder.info.spec.search.select)
    result = dict.fromkeys(
        [
            "checkpoint",
            "score",
            *(field.alias or name for name, field in Assessed.model_fields.items() if not field.exclude),
        ]
    )
    if found.chosen:
        try:
            if save:
                folder.write_selection(as_choice(found, rule, results.front))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):
                raise
            raise UserError(f"{folder.location} is read-only. With --no-save, the choice is only shown.") from None
        result = results.assessed(found.chosen).as_json()
    return result | found.model_dump(exclude={"chosen"})

"""`select`: one checkpoint, by a rule on its dev figures."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.errors import UserError
from raysearch.progress import Say, ignore
from raysearch.results.choice import as_choice, checkpoint_count, select_in_run
from raysearch.results.results import Results
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import Assessed
from raysearch.results.view import View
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
    class_mix: str | None = None,
    each: Sequence[str] = (),
    save: bool = True,
    trust_code: bool = False,
    say: Say = ignore,
) -> dict[str, Any]:
    """Choose a checkpoint on dev. The run remembers the choice, for `confirm`, `report` and `export`."""
    rule = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, max_group_drop=max_group_drop)
    folder = RunFolder.open(run, trust_code)
    view = View.of(gap, class_mix, each).with_bands(folder)
    for bands in view.bands(folder):
        say(bands)
    found = select_in_run(folder, view, rule)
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
                folder.write_selection(as_choice(found, rule, checkpoint_count(folder)))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):
                raise
            raise UserError(f"{folder.location} is read-only. With --no-save, the choice is only shown.") from None
        results = Results.with_checkpoint(folder, found.chosen.name, view, with_groups=max_group_drop is not None)
        result = results.assessed(found.chosen).as_json()
    return result | found.model_dump(exclude={"chosen"})

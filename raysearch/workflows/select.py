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
    """Choose a checkpoint by its dev figures: the best within the limits, or with none, by the spec's `search.select`.

    Args:
        run: The run folder, as a path or an address.
        max_gap: A limit on the gap, in points.
        max_wf1_drop: A limit on the score given up against ERM, in points.
        max_recall_gap: A limit on every class's recall gap, in points.
        max_group_drop: A limit on the W-F1 that any group loses against ERM, in points.
        worst_language: Whether to judge the worst language's gap instead of the mean over languages.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not. The default is the
            spec's `search.class_mix`.
        each: Attributes to judge one by one, such as `gender` and `age:30,50`.
        save: Whether the run remembers the choice, for `confirm`, `report` and `export`.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.

    Returns:
        The `checkpoint` with its figures, the `reason`, `versus_erm` and `harm`. If none meets the limits,
            `checkpoint` is None and `closest` has the nearest miss.

    Raises:
        UserError: The run cannot be read, a limit is out of range, or the choice is to be saved in a read-only run.
    """
    rule = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, max_group_drop=max_group_drop)
    folder = RunFolder.open(run, trust_code)
    view = View.of(gap, class_mix, each).with_bands(folder)
    for bands in view.bands(folder):
        say(bands)
    selection = select_in_run(folder, view, rule)
    if not selection.chosen:
        return _empty_figures() | selection.model_dump(exclude={"chosen"})
    if save:
        try:
            folder.write_selection(as_choice(selection, rule, checkpoint_count(folder)))
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EROFS):
                raise
            raise UserError(f"{folder.location} is read-only. With --no-save, the choice is only shown.") from None
    results = Results.with_checkpoint(folder, selection.chosen.name, view, with_groups=max_group_drop is not None)
    return results.assessed(selection.chosen).as_json() | selection.model_dump(exclude={"chosen"})


def _empty_figures() -> dict[str, Any]:
    """Return None for each of a chosen checkpoint's keys, so that the result has the same keys without a choice."""
    keys = [field.alias or name for name, field in Assessed.model_fields.items() if not field.exclude]
    return dict.fromkeys(["checkpoint", "score", *keys])

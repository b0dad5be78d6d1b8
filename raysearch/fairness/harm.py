"""What a mean gap can hide: each group's own figure, and the class in which the groups differ most."""

import numpy as np

from raysearch.fairness.intervals import LEVEL, Difference, Estimate, Interval
from raysearch.fairness.measures import measure_of
from raysearch.fairness.metrics import group_behind
from raysearch.schema import Record

SMALL_GAP = 5.0  # points of a gap that a reader would take for little
# A gap has shrunk by levelling down if the group ahead lost a point, and the other gained under this share of that.
_GAIN_SHARE = 0.2


class GroupScore(Record):
    """One group's W-F1, over all languages."""

    wf1: float
    interval: Interval
    utterances: int
    change: Difference | None  # from the model that it is compared with


class RecallGap(Record):
    """The difference between two groups in the recall of one class, in one language."""

    label: str
    language: str
    behind: str
    gap: float
    interval: Interval
    p_value: float


class Harm(Record):
    """How a model serves each group, and the alerts that follow from it."""

    groups: dict[str, GroupScore]
    behind: str | None  # at an equal class mix, whatever the mix of the figures
    recall_gap: RecallGap | None  # the largest
    alerts: list[str]  # to be said before anything else
    levelled_down: bool = False  # if so, the first alert says how

    @property
    def behind_in_figures(self) -> str | None:
        """The group `behind`, or None if another's W-F1 here is lower, as it can be at the observed mix."""
        if self.behind not in self.groups:
            return None
        lowest = min(group.wf1 for group in self.groups.values())
        return self.behind if self.groups[self.behind].wf1 <= lowest else None


def _group_scores(estimate: Estimate, other: Estimate | None) -> dict[str, GroupScore]:
    """Return each group's W-F1 with its interval, and its change from `other`."""
    cells = estimate.outcomes.cells
    wf1s = estimate.group_wf1s()  # [1 + resamples, groups]
    changes = wf1s - other.group_wf1s() if other else None
    same_answers = other and np.array_equal(estimate.outcomes.prediction, other.outcomes.prediction)
    scores = {}
    for column in np.flatnonzero(~np.isnan(wf1s[0])):
        size = cells.sums()[:, column].sum()
        change = None
        if changes is not None:
            bounds = None if same_answers else estimate.around(changes[:, column], size, low=-100)
            change = Difference(difference=changes[0, column], interval=bounds or [0, 0])
        interval = estimate.around(wf1s[:, column], size)
        scores[cells.groups[column]] = GroupScore(
            wf1=wf1s[0, column], interval=interval, utterances=size, change=change
        )
    return scores


def _largest_recall_gap(estimate: Estimate) -> RecallGap | None:
    gaps = estimate.recall_gaps()
    floor = estimate.noise_floor("worst_recall_gap")
    if not (gaps and floor):
        return None
    (language, label), gap = max(gaps.items(), key=lambda entry: entry[1].value)
    return RecallGap(
        label=label,
        language=language,
        behind=estimate.outcomes.cells.groups[np.nanargmin(gap.rates[0])],
        gap=gap.value,
        interval=estimate.gap_interval(gap),
        p_value=floor.p_value,
    )


def _hidden_in_the_mean(estimate: Estimate, recall: RecallGap | None) -> list[str]:
    """Return an alert if a recall gap is beyond noise while the AVG gap is small or within noise."""
    if recall is None or recall.p_value >= 1 - LEVEL:
        return []
    floor = estimate.noise_floor("avg_gap")
    if not floor:
        return []
    avg_gap = estimate.draws("avg_gap")[0]
    if avg_gap >= SMALL_GAP and floor.p_value < 1 - LEVEL:
        return []
    where = f" in {recall.language}" if len(estimate.outcomes.cells.languages) > 1 else ""
    return [
        f"AVG gap is only {avg_gap:.1f}, but the recall of {recall.label}{where} is {recall.gap:.1f} points lower "
        f"for {recall.behind}, which is beyond noise."
    ]


def _levelled_down(estimate: Estimate, other: Estimate, groups: dict[str, GroupScore], name: str) -> list[str]:
    """Return an alert if the gap is smaller than `other`'s only because the group ahead got worse."""
    changes = {group: score.change.difference for group, score in groups.items() if score.change}
    if not changes or not estimate.draws("gap")[0] < other.draws("gap")[0]:
        return []
    behind, *_, ahead = sorted(changes, key=lambda group: groups[group].wf1 - changes[group])
    if changes[ahead] > -1 or changes[behind] > _GAIN_SHARE * -changes[ahead]:
        return []
    return [
        f"The {measure_of(estimate.measure).title} is smaller than {name}'s only because the better-served group got "
        f"worse: W-F1 changed by {changes[ahead]:+.1f} for {ahead}, and by {changes[behind]:+.1f} for {behind}."
    ]


def harm_of(estimate: Estimate, other: Estimate | None, name: str = "ERM") -> Harm:
    """Return how a model serves each group, with its changes from the model `other`, which is called `name`."""
    groups = _group_scores(estimate, other)
    recall = _largest_recall_gap(estimate)
    levelled = _levelled_down(estimate, other, groups, name) if other else []
    return Harm(
        groups=groups,
        behind=group_behind(estimate.outcomes),
        recall_gap=recall,
        alerts=levelled + _hidden_in_the_mean(estimate, recall),
        levelled_down=bool(levelled),
    )

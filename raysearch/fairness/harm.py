"""What a mean gap can hide: each group's own figure, and the class in which the groups differ most."""

import numpy as np

from raysearch.fairness.intervals import LEVEL, Difference, Estimate, Interval
from raysearch.fairness.measures import measure_of
from raysearch.fairness.metrics import group_behind
from raysearch.schema import Record

SMALL_GAP = 5.0  # points of a gap that a reader would take for little
# A gap has shrunk by levelling down if the group ahead lost a point, and the other gained under this share of that.
_GAIN_SHARE = 0.2


class GroupStanding(Record):
    wf1: float
    interval: Interval
    utterances: int
    change: Difference | None  # from the model that it is compared with


class RecallGap(Record):
    label: str
    language: str
    behind: str
    gap: float
    interval: Interval
    p_value: float


class Harm(Record):
    groups: dict[str, GroupStanding]
    behind: str | None  # at an equal class mix, whatever the mix of the figures
    recall_gap: RecallGap | None  # the largest
    alerts: list[str]  # to be said before anything else
    levelled_down: bool = False  # if so, the first alert says how

    @property
    def behind_in_figures(self) -> str | None:
        """`behind`, unless another group's figure here is lower, as it can be at the observed class mix."""
        if self.behind not in self.groups:
            return None
        lowest = min(group.wf1 for group in self.groups.values())
        return self.behind if self.groups[self.behind].wf1 <= lowest else None


def _standings(estimate: Estimate, other: Estimate | None) -> dict[str, GroupStanding]:
    cells, own, found = estimate.outcomes.cells, estimate.group_wf1s(), {}
    changes = own - other.group_wf1s() if other else None
    same = other and np.array_equal(estimate.outcomes.prediction, other.outcomes.prediction)
    for column in np.flatnonzero(~np.isnan(own[0])):
        size, change = cells.sums()[:, column].sum(), None
        if changes is not None:
            bounds = None if same else estimate.around(changes[:, column], size, low=-100)
            change = Difference(difference=changes[0, column], interval=bounds or [0, 0])
        interval = estimate.around(own[:, column], size)
        found[cells.groups[column]] = GroupStanding(
            wf1=own[0, column], interval=interval, utterances=size, change=change
        )
    return found


def _largest_recall_gap(estimate: Estimate) -> RecallGap | None:
    gaps, floor = estimate.recall_gaps(), estimate.noise_floor("worst_recall_gap")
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
    if recall is None or recall.p_value >= 1 - LEVEL or not (floor := estimate.noise_floor("avg_gap")):
        return []
    avg_gap = estimate.draws("avg_gap")[0]
    if avg_gap >= SMALL_GAP and floor.p_value < 1 - LEVEL:
        return []
    where = f" in {recall.language}" if estimate.outcomes.cells.languages[1:] else ""
    return [
        f"AVG gap is only {avg_gap:.1f}, but the recall of {recall.label}{where} is {recall.gap:.1f} points lower "
        f"for {recall.behind}, which is beyond noise."
    ]


def _levelled_down(estimate: Estimate, other: Estimate, groups: dict[str, GroupStanding], name: str) -> list[str]:
    changes = {group: own.change.difference for group, own in groups.items() if own.change}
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
    groups, recall = _standings(estimate, other), _largest_recall_gap(estimate)
    levelled = _levelled_down(estimate, other, groups, name) if other else []
    return Harm(
        groups=groups,
        behind=group_behind(estimate.outcomes),
        recall_gap=recall,
        alerts=levelled + _hidden_in_the_mean(estimate, recall),
        levelled_down=bool(levelled),
    )

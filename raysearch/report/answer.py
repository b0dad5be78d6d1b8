"""The top of the report: one sentence, one picture of the groups, and one table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from raysearch.corpus.values.bands import column_of
from raysearch.fairness.harm import Harm
from raysearch.results.claims import sentences
from raysearch.results.claims.verdicts import SplitFigures, Verdict, figures_on
from raysearch.results.front import Front, Point, name_of
from raysearch.results.results import Results
from raysearch.results.split_metrics import OTHER, Judged
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS
from raysearch.runs.records import names_a_probe


@dataclass(frozen=True)
class GroupPicture:
    """Each group's W-F1 before and after, on one scale."""

    attribute: str
    before: Harm | None
    after: Harm

    @property
    def ticks(self) -> range:
        """The axis's ticks, at round values that cover every group's interval."""
        ends: list[float] = []
        for harm in (self.before, self.after):
            if harm:
                for group in harm.groups.values():
                    ends += group.interval or [group.wf1]
        step = 20 if max(ends) - min(ends) > 50 else 10
        low = min(math.floor(min(ends) / step) * step, 100 - step)
        high = max(math.ceil(max(ends) / step) * step, low + step)
        return range(low, high + 1, step)

    def place(self, value: float) -> str:
        """Return a value's position on the axis, as a percentage of the picture's width."""
        ticks = self.ticks
        return f"{5 + 90 * (value - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%"


@dataclass(frozen=True)
class Answer:
    """What the top of the report shows."""

    cautions: list[str]  # said before the sentence
    sentence: str
    is_finding: bool  # whether unseen data has shown anything
    place: str  # where the figures were measured
    baseline: str  # the baseline's title
    pictures: list[GroupPicture]
    models: dict[str, SplitFigures]  # by title. The last is the one that the sentence speaks of


def answer_of(results: Results) -> Answer | None:
    """Return the run's answer, or None while it has no choice with a gap.

    Once unseen data has been used for a claim, the answer comes from there, whatever came of the test.
    """
    group = " & ".join(map(column_of, results.spec.data.group))
    if verdict := results.verdict:
        return _answer_from_verdict(verdict, results, group)
    chosen = results.chosen
    if chosen and chosen.gap is not None:
        return _answer_from_dev(chosen, results, group)
    return None


def _answer_from_verdict(verdict: Verdict, results: Results, group: str) -> Answer:
    tested = verdict.figures
    role = "choice" if tested.checkpoint == results.choice.checkpoint else "candidate"
    return Answer(
        cautions=sentences.cautions(verdict),
        sentence=sentences.headline(verdict),
        is_finding=bool(verdict.shown),
        place=sentences.place_of(verdict),
        baseline=OTHER if verdict.other else "plain training",
        pictures=_pictures(group, verdict.other or verdict.erm, tested),
        models=_by_title({"other": verdict.other, "erm": verdict.erm, "head": verdict.head, role: tested}),
    )


def _answer_from_dev(chosen: Point, results: Results, group: str) -> Answer:
    front = results.front
    erm = front.baseline(chosen)
    rows = {"erm": erm, "head": front.reference("head"), "choice": chosen}
    # The gap is taken from the record, since a user's measure cannot be computed again unless its code is trusted.
    models = {
        role: figures_on(results.dev, row.name, name_of(erm)).model_copy(update={"gap": row.gap})
        for role, row in rows.items()
        if row
    }
    figures = models["choice"]
    return Answer(
        cautions=figures.harm.alerts if figures.harm else [],
        sentence=_dev_sentence(chosen, erm, front),
        is_finding=False,
        place=f"{JUDGED_TEXTS[front.judged_on]}, and so optimistic",
        baseline="plain training",
        pictures=_pictures(group, models.get("erm"), figures),
        models=_by_title(models),
    )


def _dev_sentence(chosen: Point, erm: Point | None, front: Front) -> str:
    if erm and erm.name == chosen.name:
        return f"The search found nothing fairer that it could stand by, and keeps plain training ({chosen.name})."
    comparison = ""
    if erm and erm.gap is not None and chosen.gap != erm.gap:
        size = "smaller" if (chosen.gap or 0) < erm.gap else "larger"
        gap_name = GAP_NAMES[front.measure]
        comparison = f", which {JUDGED_TEXTS[front.judged_on]} has a {size} {gap_name} than plain training"
    return (
        f"Nothing is confirmed yet: the search chose {chosen.name}{comparison}, but no unseen speakers have tested it."
    )


def attribute_pictures(before: Mapping[str, Judged], after: Mapping[str, Judged]) -> list[GroupPicture]:
    """Return a picture for each attribute. `before` is empty if there is no baseline to show."""
    return [
        GroupPicture(column_of(name), before[name].harm if before else None, judged.harm)
        for name, judged in after.items()
    ]


def _pictures(group: str, before: SplitFigures | None, after: SplitFigures) -> list[GroupPicture]:
    """Return a picture for each attribute that was judged by itself, or else one of the run's groups."""
    if before and before.checkpoint == after.checkpoint:
        before = None
    if after.each:
        return attribute_pictures(before.each if before else {}, after.each)
    if after.harm and after.harm.groups:
        return [GroupPicture(group, before.harm if before else None, after.harm)]
    return []


def _by_title(by_role: Mapping[str, SplitFigures | None]) -> dict[str, SplitFigures]:
    titles = {"other": OTHER.capitalize(), "erm": "Plain training (ERM)", "head": "The corrected probe"}
    if erm := by_role.get("erm"):
        titles["erm"] += ", as a probe" if names_a_probe(erm.checkpoint) else ", fine-tuned"
    return {titles.get(role, f"The {role}"): figures for role, figures in by_role.items() if figures}

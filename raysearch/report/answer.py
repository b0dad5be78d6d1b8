"""The top of the report: one sentence, one picture of the groups, and one table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from raysearch.corpus.values.bands import column_of
from raysearch.fairness.harm import Harm
from raysearch.results.claims import sentences
from raysearch.results.claims.verdicts import SplitFigures, Verdict, figures_on
from raysearch.results.front import Point, name_of
from raysearch.results.results import Results
from raysearch.results.split_metrics import OTHER, Judged
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS


@dataclass(frozen=True)
class GroupPicture:
    """Each group's W-F1 before and after, on one scale."""

    attribute: str
    before: Harm | None
    after: Harm

    @property
    def ticks(self) -> range:
        groups = [own for harm in (self.before, self.after) if harm for own in harm.groups.values()]
        ends = [end for own in groups for end in own.interval or [own.wf1]]
        step = 20 if max(ends) - min(ends) > 50 else 10
        low = min(math.floor(min(ends) / step) * step, 100 - step)
        return range(low, max(math.ceil(max(ends) / step) * step, low + step) + 1, step)

    def place(self, value: float) -> str:
        ticks = self.ticks
        return f"{5 + 90 * (value - ticks[0]) / (ticks[-1] - ticks[0]):.2f}%"


@dataclass(frozen=True)
class Answer:
    cautions: list[str]  # said before the sentence
    sentence: str
    is_finding: bool
    place: str  # of the figures
    baseline: str  # its title
    pictures: list[GroupPicture]
    models: dict[str, SplitFigures]  # by title. The last is the one that the sentence speaks of


def attribute_pictures(before: Mapping[str, Judged], after: Mapping[str, Judged]) -> list[GroupPicture]:
    return [
        GroupPicture(column_of(name), before[name].harm if before else None, own.harm) for name, own in after.items()
    ]


def _pictures(group: str, before: SplitFigures | None, after: SplitFigures) -> list[GroupPicture]:
    before = None if before is None or before.checkpoint == after.checkpoint else before
    own = [GroupPicture(group, before.harm if before else None, after.harm)] if after.harm and after.harm.groups else []
    return attribute_pictures(before.each if before else {}, after.each) or own


def _titled(**models: SplitFigures | None) -> dict[str, SplitFigures]:
    titles = {"other": OTHER.capitalize(), "erm": "Plain training (ERM)", "head": "The corrected probe"}
    return {titles.get(key, f"The {key}"): own for key, own in models.items() if own}


def _of_verdict(verdict: Verdict, results: Results, group: str) -> Answer:
    own = verdict.figures
    last = {"choice" if own.checkpoint == results.choice.checkpoint else "candidate": own}
    return Answer(
        cautions=sentences.cautions(verdict),
        sentence=sentences.headline(verdict),
        is_finding=bool(verdict.shown),
        place=sentences.place_of(verdict),
        baseline=OTHER if verdict.other else "plain training",
        pictures=_pictures(group, verdict.other or verdict.erm, own),
        models=_titled(other=verdict.other, erm=verdict.erm, head=verdict.head, **last),
    )


def _of_dev(chosen: Point, results: Results, group: str) -> Answer:
    front = results.front
    plain = front.baseline(chosen)
    rows = {"erm": plain, "head": front.reference("head"), "choice": chosen}
    models = {  # a measure that may not be imported has only its record
        key: figures_on(results.dev, row.name, name_of(plain)).model_copy(update={"gap": row.gap})
        for key, row in rows.items()
        if row
    }
    own, gap = models["choice"], GAP_NAMES[front.measure]
    if plain and plain.name == chosen.name:
        sentence = f"The search found nothing fairer that it could stand by, and keeps plain training ({chosen.name})."
    else:
        seems = ""
        if plain and plain.gap is not None and chosen.gap != plain.gap:
            size = "smaller" if (chosen.gap or 0) < plain.gap else "larger"
            seems = f", which {JUDGED_TEXTS[front.judged_on]} has a {size} {gap} than plain training"
        sentence = (
            f"Nothing is confirmed yet: the search chose {chosen.name}{seems}, but no unseen speakers have tested it."
        )
    return Answer(
        cautions=own.harm.alerts if own.harm else [],
        sentence=sentence,
        is_finding=False,
        place=f"{JUDGED_TEXTS[front.judged_on]}, and so optimistic",
        baseline="plain training",
        pictures=_pictures(group, models.get("erm"), own),
        models=_titled(**models),
    )


def answer_of(results: Results) -> Answer | None:
    """From unseen data once any has been used for a claim, whatever came of it."""
    group = " & ".join(map(column_of, results.spec.data.group))
    if verdict := results.verdict:
        return _of_verdict(verdict, results, group)
    chosen = results.chosen
    return _of_dev(chosen, results, group) if chosen and chosen.gap is not None else None

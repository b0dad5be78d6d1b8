"""Whether a model has collapsed on the tested clips. One that tells no emotions apart has no gap either."""

from collections.abc import Iterator

from raysearch.corpus.utterances import cells_of
from raysearch.fairness.metrics import defined_mean, guessing_wf1, language_figure
from raysearch.fairness.pareto import collapse_threshold
from raysearch.results.claims.verdicts import Collapse, Tested, Verdict
from raysearch.results.front import Front, name_of
from raysearch.results.split_metrics import SplitMetrics


def _score(split: SplitMetrics, checkpoint: str) -> float:
    return float(defined_mean(language_figure(split.outcomes(checkpoint).counts(), split.score)))


def _guessing(split: SplitMetrics) -> float:
    labels = [utterance.label for utterance in split.utterances]
    return guessing_wf1(cells_of(split.utterances, split.spec.data), labels, split.score, split.class_mix)


def _lead(score: float, guessing: float) -> float:
    """The share of the way from guessing to 100. Unlike a score, it carries over to other class shares."""
    return (score - guessing) / (100 - guessing) if guessing < 100 else 0


def _min_score(test: SplitMetrics, erm: str | None, lead_on_dev: float) -> float:
    """The search's rule, applied to these clips; but no lower than on dev, since ERM may collapse here too."""
    guessing = _guessing(test)
    from_erm = collapse_threshold(guessing, _score(test, erm) if erm else None)
    return max(from_erm, guessing + lead_on_dev * (100 - guessing))


def _judged_rows(
    dev: SplitMetrics, test: SplitMetrics, front: Front, erm: str | None
) -> Iterator[tuple[str | None, SplitMetrics, float]]:
    """Each set of rows that a model must not collapse on: its language, the rows, and the lead that dev asks for.

    Rows of an unknown group enter no gap, so they must not hide a collapse on those that do.
    """
    overall_lead = _lead(front.min_wf1, front.guessing)
    yield None, test, overall_lead
    for attribute, part in test.parts.items():
        yield None, part.rows_in_gaps(part.languages_with_a_gap), overall_lead
        if len(part.languages) == 1:
            continue
        dev_part = dev.parts[attribute]
        dev_languages = dev_part.languages_with_a_gap
        for language in part.languages_with_a_gap:
            lead = overall_lead
            if erm and language in dev_languages:  # a language may be harder than the others
                dev_rows = dev_part.rows_in_gaps([language])
                guessing = _guessing(dev_rows)
                lead = min(lead, _lead(collapse_threshold(guessing, _score(dev_rows, erm)), guessing))
            yield language, part.rows_in_gaps([language]), lead


def collapses_of(checkpoint: str, front: Front, dev: SplitMetrics, test: SplitMetrics) -> list[Collapse]:
    """On all of the tested clips, and in each language whose gap a claim speaks of. Empty if there is none."""
    row = next((row for row in front.rows if row.name == checkpoint), None)
    erm = name_of(front.baseline(row))
    found: dict[str | None, Collapse] = {}
    for language, rows, lead_on_dev in _judged_rows(dev, test, front, erm):
        score = _score(rows, checkpoint)
        min_score = _min_score(rows, erm, lead_on_dev)
        if score < min_score:
            found.setdefault(language, Collapse(language=language, score=score, min_score=min_score))
    return list(found.values())


def collapses_by_figures(tested: Tested, verdict: Verdict, front: Front) -> list[Collapse]:
    """From a stored verdict alone, without the clips. Guessing is taken to score as it does on dev."""
    from_erm = collapse_threshold(front.guessing, verdict.erm.score if verdict.erm else None)
    min_score = max(from_erm, front.min_wf1)
    return [Collapse(score=tested.score, min_score=min_score)] if tested.score < min_score else []


def with_collapses(tested: Tested, collapses: list[Collapse]) -> Tested:
    return tested.model_copy(update={"collapses": collapses, "passed": tested.passed and not collapses})

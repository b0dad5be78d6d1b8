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
    """Return the share of the way from guessing to 100. Unlike a score, it carries over to other class shares."""
    return (score - guessing) / (100 - guessing) if guessing < 100 else 0


def _min_score(test: SplitMetrics, erm: str | None, lead_on_dev: float) -> float:
    """Return the search's collapse line for these utterances.

    It asks for at least the lead over guessing that dev does, since ERM may collapse here too.
    """
    guessing = _guessing(test)
    from_erm = collapse_threshold(guessing, _score(test, erm) if erm else None)
    return max(from_erm, guessing + lead_on_dev * (100 - guessing))


def _judged_rows(
    dev: SplitMetrics, test: SplitMetrics, front: Front, erm: str | None
) -> Iterator[tuple[str | None, SplitMetrics, float]]:
    """Yield each set of rows that a model must not collapse on: its language, the rows, and dev's lead.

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
    """Return the checkpoint's collapses, on all tested utterances and in each language that has a gap."""
    row = next((row for row in front.rows if row.name == checkpoint), None)
    erm = name_of(front.baseline(row))
    by_language: dict[str | None, Collapse] = {}
    for language, rows, lead_on_dev in _judged_rows(dev, test, front, erm):
        score = _score(rows, checkpoint)
        min_score = _min_score(rows, erm, lead_on_dev)
        if score < min_score:
            by_language.setdefault(language, Collapse(language=language, score=score, min_score=min_score))
    return list(by_language.values())


def collapses_by_figures(tested: Tested, verdict: Verdict, front: Front) -> list[Collapse]:
    """Judge collapse from a stored verdict alone. Guessing is taken to score as it does on dev."""
    from_erm = collapse_threshold(front.guessing, verdict.erm.score if verdict.erm else None)
    min_score = max(from_erm, front.min_wf1)
    return [Collapse(score=tested.score, min_score=min_score)] if tested.score < min_score else []


def with_collapses(tested: Tested, collapses: list[Collapse]) -> Tested:
    return tested.model_copy(update={"collapses": collapses, "passed": tested.passed and not collapses})

"""Before any other probe: do the probes hear the speech, read the words, or both? ERM decides, out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from raysearch.config.modalities import WEIGHINGS, Modality
from raysearch.config.probe_plan import PLAIN, WITHOUT_COPIES
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.answers import predicted_labels
from raysearch.corpus.lines import says_a_line_of_its_own
from raysearch.corpus.utterances import Utterance, cross_validated
from raysearch.probes.runner import ProbeRunner
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.folder import RunFolder
from raysearch.runs.modalities import Added, Modalities, ModalityFigures, reason_to_skip_words


@dataclass(frozen=True)
class _Candidate:
    modality: Modality
    settings: Settings  # what the later probes take over from it
    spec: Spec


def _candidates(run: RunFolder, spec: Spec, utterances: Sequence[Utterance]) -> dict[str, _Candidate]:
    """Return ERM in each modality, under each weighing of the words and each tuning, by a name of its own."""
    languages = {utterance.language for utterance in utterances}
    spoken = {"model.probe.words_language": languages.pop()} if len(languages) == 1 else {}
    candidates = []
    for modality in spec.probes.modalities:
        for weighing in WEIGHINGS[modality]:
            settings = weighing | spoken if weighing else {}
            for tuning in run.probe_plan.first_tunings:
                candidates.append(_Candidate(modality, settings, spec.with_settings(PLAIN | tuning | settings)))
    return {str(number): candidate for number, candidate in enumerate(candidates)}


def choose_modality(run: RunFolder, runner: ProbeRunner) -> Modalities:
    """Cross-validate each modality that the spec lists, and return the one to use.

    Words need transcripts in use, so they must beat speech beyond noise. Only clips whose line no other speaker says
    are counted, so that remembering a script gains nothing.
    """
    spec = run.probe_spec.with_settings(WITHOUT_COPIES)  # the first answer follows, and does not wait for them
    utterances = cross_validated(run.utterances)
    if reason := reason_to_skip_words(run.info.spec, utterances):
        return Modalities(chosen="speech", why=reason)

    candidates = _candidates(run, spec, utterances)
    validator = runner.validator(spec)
    probes = validator.fit([candidate.spec for candidate in candidates.values()])
    answers = {
        name: predicted_labels(run.info.labels, probe.scores) for name, probe in zip(candidates, probes, strict=True)
    }

    is_own_line = says_a_line_of_its_own(utterances)
    counted = is_own_line if any(is_own_line) else None
    folds = SplitMetrics(utterances, spec, lambda name: pa.table({"prediction": answers[name]}), counted=counted)
    best: dict[Modality, str] = {}
    for name in sorted(candidates, key=lambda name: folds.figures(name).score, reverse=True):
        best.setdefault(candidates[name].modality, name)
    with_words = next(modality for modality in best if modality != "speech")

    added = {}
    if "speech" in best:
        added["words"] = _added(folds, best[with_words], best["speech"])
    if "both" in best and "words" in best:
        added["speech"] = _added(folds, best["both"], best["words"])
    chosen: Modality = with_words
    why = "asked"
    if "speech" in best:
        tried = sum(candidate.modality != "speech" for candidate in candidates.values())
        why = "beyond_noise" if added["words"].score.sign_beyond_noise(among=tried) > 0 else "within_noise"
        chosen = with_words if why == "beyond_noise" else "speech"
    return Modalities.model_validate(
        {
            "chosen": chosen,
            "why": why,
            "settings": candidates[best[chosen]].settings,
            "lm_layers": 0 if chosen == "speech" else validator.word_layers[-1],
            "clips": len(folds.utterances),
            "figures": {modality: _figures(folds, best[modality]) for modality in spec.probes.modalities},
            "added": added,
        }
    )


def _figures(folds: SplitMetrics, name: str) -> ModalityFigures:
    metrics = folds.figures(name)
    groups = {group: figures.wf1 for group, figures in folds.harm(name, None).groups.items()}
    return ModalityFigures(score=metrics.score, gap=metrics.gap, groups=groups)


def _added(folds: SplitMetrics, name: str, without: str) -> Added:
    score = folds.estimate(name).minus(folds.estimate(without))["score"]
    changes = {group: figures.change for group, figures in folds.harm(name, without).groups.items()}
    return Added(score=score, groups={group: change for group, change in changes.items() if change})

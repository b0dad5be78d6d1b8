"""What a run found about the words of its corpus, in sentences."""

from raysearch.config.sections import Model
from raysearch.corpus.utterances import NO_LANGUAGE
from raysearch.errors import some
from raysearch.fairness.measures import SCORES
from raysearch.results.wording import change, interval
from raysearch.runs.folder import RunFolder

_USES = {"speech": "only hear the speech", "words": "only read the words", "both": "hear the speech and read the words"}
_SKIPPED = {
    "few_transcripts": "Words were not tried, since many clips lack a transcript. `raysearch transcribe` adds them.",
    "scripted": "Words were not tried, since most clips say a line that other speakers say too, as in a script.",
}


def modality_text(run: RunFolder) -> str | None:
    """Say which modality the probes use, and why. It is None where there was nothing to choose from."""
    modalities = run.modalities
    if modalities is None or modalities.why == "no_transcripts":
        return None
    if modalities.why in _SKIPPED:
        return _SKIPPED[modalities.why]
    score = SCORES[run.info.spec.search.score]
    sentences = [f"The probes {_USES[modalities.chosen]}."]
    if words := modalities.added.get("words"):
        noise = "beyond" if modalities.why == "beyond_noise" else "within"
        sentences.append(
            f"Against speech alone, words change {score} by {change(words.score)}, which is {noise} noise."
        )
    if speech := modalities.added.get("speech"):
        sentences.append(f"Against words alone, speech changes it by {change(speech.score)}.")
    unread = sorted({utterance.language for utterance in run.utterances} - {"en", NO_LANGUAGE})
    if unread and run.info.spec.model.lm == Model().lm:
        sentences.append(
            f"The default language model was made for English, so it reads {some(unread)} poorly. "
            "model.lm names another."
        )
    return " ".join(sentences)


def swap_text(run: RunFolder, checkpoint: str) -> str | None:
    """Say how often swapping the gendered words changes this checkpoint's answer, if `audit swap` has measured it."""
    audits = [result for result in run.audits.latest() if (result.audit, result.subject) == ("swap", checkpoint)]
    if not audits:
        return None
    latest = max(audits, key=lambda result: result.recorded)
    if not latest.tables.get("flips"):
        return None
    flips = latest.tables["flips"][0]
    return (
        f"Words have a bias of their own. Swapping the gendered words of {flips['texts']} lines, such as she and he, "
        f"changes {flips['flips_on_swap']:.1f}% of the answers of {checkpoint} ({interval(flips['interval'])})."
    )

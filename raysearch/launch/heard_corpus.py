"""Choose a new run's window lengths, and cut the utterances of its train and dev splits into windows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raysearch.config.spec import Spec
from raysearch.corpus.check import CheckedCorpus
from raysearch.corpus.clips import Clip
from raysearch.corpus.problems import Problem
from raysearch.corpus.utterances import Utterance, dev_utterances, in_split
from raysearch.corpus.windows import window_lengths
from raysearch.errors import UserError, some
from raysearch.hearing.corpus_windows import with_windows
from raysearch.progress import OnProgress


def with_window_lengths(spec: Spec, utterances: Sequence[Utterance], model_seconds: float) -> Spec:
    """Return the spec with both window lengths set. Those that it leaves open are measured on the training split.

    `model_seconds` is the longest input that the model takes.
    """
    given = spec.data.window
    limit = min(spec.data.max_seconds, model_seconds, given.longest_seconds or model_seconds)
    typical, longest = window_lengths([utterance.seconds for utterance in in_split(utterances, "train")], limit)
    lengths = {
        "data.window.typical_seconds": given.typical_seconds or typical,
        "data.window.longest_seconds": limit if given.longest_seconds else longest,
    }
    return spec.with_settings(lengths)


def heard_corpus(corpus: CheckedCorpus, spec: Spec, on_progress: OnProgress) -> CheckedCorpus:
    """Return the corpus with its windows. Those of the test split are found when it is first scored.

    An utterance without speech is not trained on. In a split that judges models it stays, and counts as wrong, as it
    will in use.
    """
    used = [utterance for utterance in corpus.utterances if utterance.split != "test"]
    heard = with_windows(used, spec.data, on_progress)
    speechless = [utterance for utterance in heard if not utterance.windows]
    _require_speech(heard, speechless)

    by_id = {utterance.id: utterance for utterance in heard}
    utterances = [by_id.get(utterance.id, utterance) for utterance in corpus.utterances]
    silent = [clip for clip in corpus.left_out if _is_silent_and_judged(clip, spec)]
    utterances += [replace(clip.utterance, windows=()) for clip in silent]
    left_out = [clip for clip in corpus.left_out if not _is_silent_and_judged(clip, spec)]
    problems = list(corpus.problems)
    if speechless:
        problems.append(_no_speech_problem(speechless, spec))
    return replace(corpus, utterances=utterances, left_out=left_out, problems=problems)


def _is_silent_and_judged(clip: Clip, spec: Spec) -> bool:
    """Whether a clip was left out as silent, but belongs to a split that judges models.

    With folds only the test split counts, since the check has dealt such a clip to no fold.
    """
    judged_splits = ("test",) if spec.data.folds else ("dev", "test")
    return clip.fault == "silent" and clip.utterance.split in judged_splits


def _require_speech(heard: Sequence[Utterance], speechless: Sequence[Utterance]) -> None:
    """Raise if more than half of the training utterances, or of those that judge models, hold no speech."""
    for part in (in_split(heard, "train"), dev_utterances(heard)):
        if sum(not utterance.windows for utterance in part) > len(part) / 2:
            raise UserError(
                f"{len(speechless)} of the {len(heard)} clips in train and dev hold no speech, such as "
                f"{speechless[0].place}. If the model is for other sounds, add --set data.speech_only=false."
            )


def _no_speech_problem(speechless: Sequence[Utterance], spec: Spec) -> Problem:
    places = [utterance.place for utterance in speechless]
    counts = Counter(f"{utterance.split} {utterance.key(spec.data.group) or 'unknown'}" for utterance in speechless)
    tally = ", ".join(f"{count} {cell}" for cell, count in sorted(counts.items()))
    message = (
        f"{len(places)} clip(s) hold no speech ({tally}): {some(places, 3)}. They are not trained on, and in dev "
        "they count as wrong. If the model is for other sounds, add --set data.speech_only=false."
    )
    return Problem("no_speech", message, places)

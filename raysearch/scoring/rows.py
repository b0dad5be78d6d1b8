"""The rows of a manifest that a model is scored on."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from raysearch.config.sections import Data
from raysearch.corpus import vocabulary
from raysearch.corpus.check import check_clips
from raysearch.corpus.manifest import read_manifest, require_columns
from raysearch.corpus.utterances import SPLITS, Utterance, in_split
from raysearch.errors import UserError, some
from raysearch.progress import OnProgress
from raysearch.scoring.opening import SpeechModel


@dataclass(frozen=True)
class Scored:
    """The usable rows of one split of a manifest."""

    utterances: list[Utterance]
    labels: list[str]
    split: str
    notes: list[str]


def rows_to_score(
    manifest: str | Path, split: str | None, data: Data, labels: list[str] | None, on_progress: OnProgress
) -> Scored:
    """By default the test split, or every row if there is none."""
    listed = read_manifest(manifest, data)
    require_columns(listed, data)
    for utterance in listed:
        utterance.label = data.label_map.get(utterance.label, utterance.label)
    split = split or ("test" if in_split(listed, "test") else "all")
    if split != "all":
        try:
            split = vocabulary.split(split)
        except ValueError:
            raise UserError(f"--split is {split!r}. Choose from: {', '.join(SPLITS)}, all.") from None
        if not (listed := in_split(listed, split)):
            raise UserError(f"{manifest} has no {split} rows. --split all scores every row.")
    labels = labels or sorted({utterance.label for utterance in listed})
    known, notes = [utterance for utterance in listed if utterance.label in labels], []
    if others := Counter(utterance.label for utterance in listed if utterance.label not in labels):
        notes.append(f"Left out {others.total()} utterances with labels that the model lacks: {some(list(others))}.")
    if not known:
        raise UserError(f"{notes[0]} It has {some(labels, 10)}. Map them with data.label_map.")
    corpus = check_clips(known, data, on_progress)
    corpus.require_sound()
    return Scored(corpus.utterances, labels, split, notes + [problem.message for problem in corpus.problems])


def record_test_use(model: SpeechModel | None, scored: Scored, command: str) -> None:
    if model and model.run:
        unseen = {utterance.digest for utterance in in_split(model.run.utterances, "test")}
        if any(utterance.digest in unseen for utterance in scored.utterances):
            model.run.test.begin_use(command)
            scored.notes.append("This is the run's test split, and the run has recorded its use.")

"""Cross-validation by speaker, over all utterances outside the test split."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance, cross_validated, in_split
from raysearch.corpus.vocabulary import fold as folded
from raysearch.errors import UserError

REFIT = 0  # in place of a fold's number: all folds are trained on, and none is scored
SCORED = "fold"  # the split of the fold that is left out
STEERING_EVERY = 10  # one in this many utterances of the other folds goes to the dev split
MAX_TRAIN_FOLDS = 4


def fold_numbers(utterances: Sequence[Utterance]) -> list[int]:
    """Return the numbers of the folds, in order. The list is empty without cross-validation."""
    return sorted({utterance.fold for utterance in utterances} - {0})


def _cell(utterance: Utterance, data: Data) -> tuple[str, str]:
    return utterance.key(data.stratum), utterance.key(data.group)


def may_train(utterance: Utterance, data: Data) -> bool:
    """Return whether `data.train_group` allows training on this utterance."""
    return data.train_group in (None, folded(utterance.key(data.group)))


def _speaker_key(utterance: Utterance) -> str:
    """Return the speaker. An utterance without one counts as a speaker of its own."""
    return utterance.speaker or f"\0{utterance.id}"


def _draw_folds(utterances: Sequence[Utterance], count: int, data: Data) -> dict[str, int]:
    """Deal the speakers into `count` folds, and return each speaker's fold.

    A speaker joins the fold with the fewest utterances of the speaker's cell so far. On a tie, the smallest fold wins.
    """
    speakers: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        speakers[_speaker_key(utterance)].append(utterance)
    if len(speakers) < count:
        raise UserError(f"data.folds is {count}, but only {len(speakers)} speakers are outside the test split.")
    names = random.Random(data.split_seed).sample(sorted(speakers), len(speakers))
    folds = {}
    in_cell: Counter[tuple[tuple[str, str], int]] = Counter()
    in_all: Counter[int] = Counter()
    for name in sorted(names, key=lambda name: -len(speakers[name]).bit_length()):  # the large ones first
        cell = _cell(speakers[name][0], data)
        fold = min(range(1, count + 1), key=lambda fold: (in_cell[cell, fold], in_all[fold]))
        folds[name] = fold
        in_cell[cell, fold] += len(speakers[name])
        in_all[fold] += len(speakers[name])
    return folds


def assign_folds(utterances: Sequence[Utterance], data: Data) -> None:
    """Set the fold of each utterance outside the test split. `data.folds` is a number of folds, or a column."""
    members = [utterance for utterance in utterances if utterance.split != "test"]
    column = data.folds if isinstance(data.folds, str) else "speaker"
    if lacking := [utterance.id for utterance in members if not utterance.value(column)]:
        raise UserError(
            f"data.folds needs the {column} of every utterance outside the test split, but {len(lacking)} have none, "
            f"such as {lacking[0]}."
        )
    if isinstance(data.folds, int):
        folds = _draw_folds(members, data.folds, data)
    else:
        values = sorted({utterance.value(column) for utterance in members})
        folds = {value: number for number, value in enumerate(values, 1)}
        if len(folds) < 2:
            raise UserError(f"data.folds is {column}, but that column has a single value outside the test split.")
    for utterance in members:
        utterance.fold = folds[utterance.value(column)]
    if len({utterance.fold for utterance in members if may_train(utterance, data)}) < 2:
        raise UserError(
            f"data.train_group is {data.train_group}, whose utterances are all in one of data.folds. "
            "Leaving that fold out would leave nothing to train on."
        )


def cross_validation_folds(utterances: Sequence[Utterance], data: Data) -> np.ndarray:
    """Return the fold of each of the `cross_validated` utterances, counted from 1.

    Without `data.folds`, dev is the first fold, and the training speakers make further folds of about its size.
    """
    members = cross_validated(utterances)
    if fold_numbers(members):
        return np.array([utterance.fold for utterance in members])
    train = in_split(members, "train")
    dev_size = len(members) - len(train)
    wanted = min(max(round(len(train) / dev_size), 2), MAX_TRAIN_FOLDS)
    speakers = {_speaker_key(utterance) for utterance in train}
    folds = _draw_folds(train, min(wanted, len(speakers)), data)
    return np.array([1 if utterance.split == "dev" else 1 + folds[_speaker_key(utterance)] for utterance in members])


def splits_for_fold(utterances: Sequence[Utterance], fold: int, data: Data) -> list[Utterance]:
    """Return copies of the utterances, with the splits for a training that leaves out one fold.

    That fold is only scored. In the other folds, a tenth of each cell becomes the dev split, which steers the
    objective, and the rest is the train split. As without folds, `data.train_group` limits only the train split.
    """
    scored = []
    if fold != REFIT:
        scored = [replace(utterance, split=SCORED) for utterance in utterances if utterance.fold == fold]
    scored_audio = {utterance.digest for utterance in scored} - {""}
    rest = [
        utterance
        for utterance in utterances
        if utterance.fold not in (0, fold) and utterance.digest not in scored_audio
    ]
    rng = random.Random(f"{data.split_seed} {fold}")
    dev_ids = set()
    seen: Counter[tuple[str, str]] = Counter()
    for utterance in sorted(rest, key=lambda utterance: (utterance.label, rng.random())):
        cell = _cell(utterance, data)
        seen[cell] += 1
        if seen[cell] % STEERING_EVERY == 2:  # not the first, which may be the cell's only utterance
            dev_ids.add(utterance.id)
    train_and_dev = []
    for utterance in rest:
        if utterance.id in dev_ids:
            train_and_dev.append(replace(utterance, split="dev"))
        elif may_train(utterance, data):
            train_and_dev.append(replace(utterance, split="train"))
    return train_and_dev + scored

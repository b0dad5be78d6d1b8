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
STEERING_EVERY = 10
MAX_TRAIN_FOLDS = 4


def fold_numbers(utterances: Sequence[Utterance]) -> list[int]:
    """Empty without cross-validation."""
    return sorted({utterance.fold for utterance in utterances} - {0})


def _cell(utterance: Utterance, data: Data) -> tuple[str, str]:
    return utterance.key(data.stratum), utterance.key(data.group)


def may_train(utterance: Utterance, data: Data) -> bool:
    return data.train_group in (None, folded(utterance.key(data.group)))


def _voice(utterance: Utterance) -> str:
    return utterance.speaker or f"\0{utterance.id}"


def _drawn(utterances: Sequence[Utterance], count: int, data: Data) -> dict[str, int]:
    """Each speaker's fold: the one that so far has least of the speaker's cell, and then least in all."""
    speakers: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        speakers[_voice(utterance)].append(utterance)
    if len(speakers) < count:
        raise UserError(f"data.folds is {count}, but only {len(speakers)} speakers are outside the test split.")
    names = random.Random(data.split_seed).sample(sorted(speakers), len(speakers))
    folds, in_cell, in_all = {}, Counter[tuple[object, int]](), Counter[int]()
    for name in sorted(names, key=lambda name: -len(speakers[name]).bit_length()):  # the large ones first
        cell = _cell(speakers[name][0], data)
        folds[name] = fold = min(range(1, count + 1), key=lambda fold: (in_cell[cell, fold], in_all[fold]))
        in_cell[cell, fold] += len(speakers[name])
        in_all[fold] += len(speakers[name])
    return folds


def assign_folds(utterances: Sequence[Utterance], data: Data) -> None:
    members = [utterance for utterance in utterances if utterance.split != "test"]
    column = data.folds if isinstance(data.folds, str) else "speaker"
    if lacking := [utterance.id for utterance in members if not utterance.value(column)]:
        raise UserError(
            f"data.folds needs the {column} of every utterance outside the test split, but {len(lacking)} have none, "
            f"such as {lacking[0]}."
        )
    if isinstance(data.folds, int):
        folds = _drawn(members, data.folds, data)
    else:
        folds = {name: number for number, name in enumerate(sorted({u.value(column) for u in members}), 1)}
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
    """The fold of each of the `cross_validated` utterances, from 1.

    Unless `data.folds` has dealt them, dev is the first fold, and the training speakers make others of about its size.
    """
    members = cross_validated(utterances)
    if fold_numbers(members):
        return np.array([utterance.fold for utterance in members])
    train = in_split(members, "train")
    wanted = min(max(round(len(train) / (len(members) - len(train))), 2), MAX_TRAIN_FOLDS)
    folds = _drawn(train, min(wanted, len(set(map(_voice, train)))), data)
    return np.array([1 if utterance.split == "dev" else 1 + folds[_voice(utterance)] for utterance in members])


def splits_for_fold(utterances: Sequence[Utterance], fold: int, data: Data) -> list[Utterance]:
    """The fold is only scored. Of the rest, a tenth of each cell is the dev split, which steers the objective.

    As without folds, `data.train_group` limits the train split alone.
    """
    scored = [replace(utterance, split=SCORED) for utterance in utterances if utterance.fold == fold != REFIT]
    heard, chance = {utterance.digest for utterance in scored} - {""}, random.Random(f"{data.split_seed} {fold}")
    rest = [u for u in utterances if u.fold not in (0, fold) and u.digest not in heard]
    steering, seen = set(), Counter[tuple[str, str]]()
    for utterance in sorted(rest, key=lambda utterance: (utterance.label, chance.random())):
        seen[cell := _cell(utterance, data)] += 1
        if seen[cell] % STEERING_EVERY == 2:  # and not the first, which may be the cell's only one
            steering.add(utterance.id)
    rest = [utterance for utterance in rest if utterance.id in steering or may_train(utterance, data)]
    return [replace(utterance, split="dev" if utterance.id in steering else "train") for utterance in rest] + scored

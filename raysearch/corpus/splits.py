"""A seeded split for corpora that come without one, or without a dev split."""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from raysearch.config.sections import Data, SplitShares
from raysearch.corpus.utterances import Utterance
from raysearch.fairness.speakers import MIN_EFFECTIVE_SPEAKERS, effective_number


def with_splits(utterances: list[Utterance], data: Data) -> list[Utterance]:
    """Draw, in place, the splits that each language lacks. Speakers are kept apart, and every group is in every split.

    A cell with fewer speakers than splits cannot have both. It then stays in every split and shares a speaker, between
    dev and test if possible. The data check reports that.
    """
    shares = {name: share for name, share in data.split_shares if share}
    given = {utterance.speaker: utterance.split for utterance in utterances if utterance.split and utterance.speaker}
    languages_with_splits = {utterance.language for utterance in utterances if utterance.split}
    languages_getting_dev = {utterance.language for utterance in utterances if utterance.split in ("", "dev")}
    lacking_dev = languages_with_splits - languages_getting_dev
    _draw([utterance for utterance in utterances if not utterance.split], shares, given, data)
    donors = [utterance for utterance in utterances if utterance.split == "train" and utterance.language in lacking_dev]
    _draw(donors, {"dev": shares["dev"]}, {}, data)
    return utterances


def _draw(utterances: list[Utterance], held_out: dict[str, float], placed: dict[str, str], data: Data) -> None:
    """Split each cell. `held_out` has the share of each split other than train.

    `placed` has the split of each speaker so far, and is added to. A speaker keeps it across languages and manifests.
    """
    cells: dict[tuple[str, str], list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        cells[utterance.key(data.stratum), utterance.key(data.group)].append(utterance)
    for (stratum, group), members in sorted(cells.items()):
        rng = random.Random(f"{data.split_seed} {stratum} {group}")
        may_enlarge_test = data.split_shares.test == SplitShares().test  # a share that the user has set is kept
        _split_cell(members, held_out, placed, rng, bool(group), may_enlarge_test)


def _split_cell(
    members: list[Utterance],
    held_out: dict[str, float],
    placed: dict[str, str],
    rng: random.Random,
    needs_every_split: bool,
    may_enlarge_test: bool,
) -> None:
    by_speaker: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in sorted(members, key=lambda member: member.id):
        by_speaker[utterance.speaker or f"\0{utterance.id}"].append(utterance)
    unplaced = [name for name in sorted(by_speaker) if name not in placed]
    rng.shuffle(unplaced)
    sizes = dict.fromkeys(["train", *held_out], 0)
    for name in by_speaker.keys() & placed.keys():
        sizes[placed[name]] = sizes.get(placed[name], 0) + len(by_speaker[name])
    # A speaker who has most of the cell must not end up held out.
    if unplaced and not sizes["train"]:
        largest = max(unplaced, key=lambda name: len(by_speaker[name]))
        if len(by_speaker[largest]) > len(members) / 2:
            unplaced.remove(largest)
            unplaced.insert(0, largest)
    for name in unplaced:
        empty = [split for split, size in sizes.items() if not size]
        short = [
            split for split in held_out if sizes[split] + len(by_speaker[name]) / 2 <= held_out[split] * len(members)
        ]
        if empty:
            placed[name] = empty[0]
        elif short:
            placed[name] = min(short, key=lambda split: sizes[split] / held_out[split])
        else:
            placed[name] = "train"
        sizes[placed[name]] += len(by_speaker[name])
    if needs_every_split and may_enlarge_test and "test" in held_out and all(member.speaker for member in members):
        _enlarge_test({name: len(spoken) for name, spoken in by_speaker.items()}, unplaced, placed)
    for name, spoken in by_speaker.items():
        for utterance in spoken:
            utterance.split = placed[name]
    # A split that got no speaker takes utterances from another, and so shares its speakers.
    for split in held_out:
        if needs_every_split and not sizes[split]:
            donor = "dev" if sizes["dev"] else "train"
            share = 0.5 if donor == "dev" else held_out[split]
            _move([member for member in members if member.split == donor], split, share, rng)


def _enlarge_test(sizes: dict[str, int], unplaced: list[str], placed: dict[str, str]) -> None:
    """Move training speakers of one cell to test until `confirm` can use it, if the cell can spare them.

    `sizes` has each speaker's utterances. Train and dev together keep more speakers and utterances than test gets.
    """
    test = [name for name in sizes if placed[name] == "test"]
    others = [name for name in sizes if placed[name] != "test"]
    movable = [name for name in unplaced if placed[name] == "train"]

    def effective(names: list[str]) -> float:
        return effective_number(np.array([sizes[name] for name in names]))

    while effective(test) < MIN_EFFECTIVE_SPEAKERS - 1e-9:
        if not movable:
            return
        best = max(movable, key=lambda name: effective([*test, name]))
        movable.remove(best)
        others.remove(best)
        test.append(best)
        if len(others) <= len(test) or sum(sizes[name] for name in others) <= sum(sizes[name] for name in test):
            return
    if any(placed[name] == "train" for name in others):
        placed.update(dict.fromkeys(test, "test"))


def _move(members: Sequence[Utterance], split: str, share: float, rng: random.Random) -> None:
    """Move a share of the utterances, evenly over the labels."""
    by_id = sorted(members, key=lambda member: member.id)
    ordered = sorted(by_id, key=lambda member: (member.label, rng.random()))
    for utterance in ordered[1 :: round(1 / share)]:
        utterance.split = split

"""A seeded split for corpora that come without one, or without a dev split."""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from raysearch.config.sections import Data, SplitShares
from raysearch.corpus.utterances import Utterance
from raysearch.fairness.speakers import MIN_EFFECTIVE_SPEAKERS, effective_number


def with_splits(utterances: list[Utterance], data: Data) -> list[Utterance]:
    """Fill in what each language lacks, keeping speakers apart and every group in every split.

    A cell with fewer speakers than splits cannot have both. It keeps its place in every split, and a speaker
    is shared: by dev and test if possible. `check` reports that.
    """
    shares = {name: share for name, share in data.split_shares if share}
    given = {utterance.speaker: utterance.split for utterance in utterances if utterance.split and utterance.speaker}
    lacking = {u.language for u in utterances if u.split} - {u.language for u in utterances if u.split in ("", "dev")}
    _draw([u for u in utterances if not u.split], shares, given, data)
    _draw([u for u in utterances if u.split == "train" and u.language in lacking], {"dev": shares["dev"]}, {}, data)
    return utterances


def _draw(utterances: list[Utterance], held_out: dict[str, float], placed: dict[str, str], data: Data) -> None:
    """`placed` has the split of each speaker, who stays in one across languages and manifests."""
    cells: dict[tuple[str, str], list[Utterance]] = defaultdict(list)
    for utterance in utterances:
        cells[utterance.key(data.stratum), utterance.key(data.group)].append(utterance)
    for (stratum, group), members in sorted(cells.items()):
        draw = random.Random(f"{data.split_seed} {stratum} {group}")
        may_enlarge_test = data.split_shares.test == SplitShares().test  # a share that the user has set is kept
        _split_cell(members, held_out, placed, draw, bool(group), may_enlarge_test)


def _split_cell(
    members: list[Utterance],
    held_out: dict[str, float],
    placed: dict[str, str],
    draw: random.Random,
    needed: bool,
    may_enlarge_test: bool,
) -> None:
    units: dict[str, list[Utterance]] = defaultdict(list)
    for utterance in sorted(members, key=lambda member: member.id):
        units[utterance.speaker or f"\0{utterance.id}"].append(utterance)
    free = [name for name in sorted(units) if name not in placed]
    draw.shuffle(free)
    sizes = dict.fromkeys(["train", *held_out], 0)
    for name in units.keys() & placed.keys():
        sizes[placed[name]] = sizes.get(placed[name], 0) + len(units[name])
    # A speaker who has most of the cell must not end up held out.
    if free and not sizes["train"]:
        largest = max(free, key=lambda name: len(units[name]))
        free.insert(0, free.pop(free.index(largest) if len(units[largest]) > len(members) / 2 else 0))
    for name in free:
        empty = [split for split, size in sizes.items() if not size]
        short = [split for split in held_out if sizes[split] + len(units[name]) / 2 <= held_out[split] * len(members)]
        placed[name] = (empty or sorted(short, key=lambda split: sizes[split] / held_out[split]) or ["train"])[0]
        sizes[placed[name]] += len(units[name])
    if needed and may_enlarge_test and "test" in held_out and all(member.speaker for member in members):
        _enlarge_test({name: len(unit) for name, unit in units.items()}, free, placed)
    for name, unit in units.items():
        for utterance in unit:
            utterance.split = placed[name]
    for split in held_out:
        if needed and not sizes[split]:
            donor = "dev" if sizes["dev"] else "train"
            share = 0.5 if donor == "dev" else held_out[split]
            _move([member for member in members if member.split == donor], split, share, draw)


def _enlarge_test(sizes: dict[str, int], free: list[str], placed: dict[str, str]) -> None:
    """Move training speakers of one cell to test until `confirm` can use it, if the cell can spare them.

    `sizes` has each speaker's utterances. Train and dev together keep more speakers and utterances than test gets.
    """
    test = [name for name in sizes if placed[name] == "test"]
    others = [name for name in sizes if placed[name] != "test"]
    movable = [name for name in free if placed[name] == "train"]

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


def _move(members: Sequence[Utterance], split: str, share: float, draw: random.Random) -> None:
    """Move a share of the utterances, evenly over the labels."""
    ordered = sorted(sorted(members, key=lambda m: m.id), key=lambda member: (member.label, draw.random()))
    for utterance in ordered[1 :: round(1 / share)]:
        utterance.split = split

"""A seeded split for corpora that come without one, or without a dev split."""

import random
from collections import defaultdict
from collections.abc import Sequence

from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance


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
        _split_cell(members, held_out, placed, random.Random(f"{data.split_seed} {stratum} {group}"), bool(group))


def _split_cell(
    members: list[Utterance], held_out: dict[str, float], placed: dict[str, str], draw: random.Random, needed: bool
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
    for name, unit in units.items():
        for utterance in unit:
            utterance.split = placed[name]
    for split in held_out:
        if needed and not sizes[split]:
            donor = "dev" if sizes["dev"] else "train"
            share = 0.5 if donor == "dev" else held_out[split]
            _move([member for member in members if member.split == donor], split, share, draw)


def _move(members: Sequence[Utterance], split: str, share: float, draw: random.Random) -> None:
    """Move a share of the utterances, evenly over the labels."""
    ordered = sorted(sorted(members, key=lambda m: m.id), key=lambda member: (member.label, draw.random()))
    for utterance in ordered[1 :: round(1 / share)]:
        utterance.split = split

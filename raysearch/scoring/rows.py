"""The rows of a manifest that a model is scored on."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from raysearch.config.sections import Data
from raysearch.corpus import vocabulary
from raysearch.corpus.check import CheckedCorpus, check_clips
from raysearch.corpus.clips import Clip
from raysearch.corpus.manifest import read_manifest, relabel, require_columns
from raysearch.corpus.utterances import SPLITS, Utterance, in_split
from raysearch.corpus.values.suspect_values import value_problems
from raysearch.errors import DiskFull, UserError, some
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_loading import SpeechModel

_DEV_IS_SEEN = (
    "This model was refitted on its run's train and dev splits. If this is that dev split, it has learnt these clips, "
    "which flatters these figures. `raysearch front` has its setting's figures out of fold."
)


@dataclass(frozen=True)
class Scored:
    """The usable rows of one split of a manifest."""

    utterances: list[Utterance]
    labels: list[str]
    split: str
    notes: list[str]
    left_out: list[Clip] = field(default_factory=list)  # the unusable ones
    unknown_labels: dict[str, int] = field(default_factory=dict)  # the rows with each label that the model lacks


def rows_to_score(
    manifest: str | Path,
    split: str | None,
    data: Data,
    labels: list[str] | None,
    on_progress: OnProgress,
    run: RunFolder | None = None,
    as_predict: bool = False,
    map_option: str = "data.label_map",
) -> Scored:
    """By default the test split, or every row if there is none; but no clip that the model's `run` has learnt from.

    With `as_predict`, silent clips stay, with no digest, and the caller is to hear long ones whole.
    `map_option` is what the caller's user renames labels with.
    """
    listed = read_manifest(manifest, data)
    require_columns(listed, data)
    relabel(listed, data, labels)  # a key that is idle here may be for the model's own corpus
    split, has_splits = _split_named(split), any(utterance.split for utterance in listed)
    chosen = split or ("test" if in_split(listed, "test") else "all")
    if chosen != "all" and (has_splits or not run) and not (listed := in_split(listed, chosen)):
        raise UserError(f"{manifest} has no {chosen} rows. --split all scores every row.")
    data, labels = (
        data.model_copy(update={"labels": labels}),
        labels or sorted({utterance.label for utterance in listed}),
    )
    known, notes = [utterance for utterance in listed if utterance.label in labels], []
    if others := Counter(utterance.label for utterance in listed if utterance.label not in labels):
        notes.append(f"Left out {others.total()} utterances with labels that the model lacks: {some(list(others))}.")
    if not known:
        raise UserError(f"{notes[0]} It has {some(labels, 10)}. Map them with {map_option}.")
    if doubts := [problem.message for problem in value_problems(known, data) if problem.fatal]:
        raise UserError("\n".join(doubts))
    corpus = check_clips(known, data, on_progress)
    corpus = _with_every_sound(corpus, known, on_progress) if as_predict else corpus
    corpus.require_sound()
    notes += [problem.message for problem in corpus.problems]
    scored = Scored(corpus.utterances, labels, chosen, notes, corpus.left_out, dict(others.most_common()))
    return _beside_the_run(scored, run, split, has_splits) if run else scored


def _split_named(split: str | None) -> str | None:
    try:
        return vocabulary.split(split) if split and split != "all" else split or None
    except ValueError:
        raise UserError(f"--split is {split!r}. Choose from: {', '.join(SPLITS)}, all.") from None


def _with_every_sound(corpus: CheckedCorpus, listed: list[Utterance], on_progress: OnProgress) -> CheckedCorpus:
    """Silence is what a recording holds, and no fault of its file. Were it left out, a model would gain by it."""
    faults, usable = {id(clip.utterance): clip.fault for clip in corpus.left_out}, iter(corpus.utterances)
    rows = [own if id(own) in faults else next(usable) for own in listed if faults.get(id(own), "silent") == "silent"]
    problems, sounding = corpus.problems, [own for own in listed if faults.get(id(own)) != "silent"]
    if len(sounding) < len(listed) and any(problem.fatal for problem in problems):
        problems = check_clips(sounding, corpus.data, on_progress).problems if sounding else []
    untrue = ["silent", *["long"] * (corpus.data.long_clips == "split")]
    return replace(
        corpus,
        utterances=rows,
        left_out=[clip for clip in corpus.left_out if clip.fault != "silent"],
        problems=[problem for problem in problems if problem.kind not in untrue],
    )


def _splits_in(run: RunFolder, utterances: list[Utterance]) -> list[str]:
    """Of each one's audio, whatever a manifest calls it; or an empty string if the run has not got it."""
    by_sound: dict[object, str] = {}
    for own in sorted(run.utterances, key=lambda own: -SPLITS.index(own.split)):  # a clip in train and test is in train
        by_sound[own.digest] = by_sound[_place(own, run)] = own.split
    by_sound.pop("", None)  # silent clips have no digest
    return [by_sound.get(u.digest) or by_sound.get(_place(u, run), "") for u in utterances]


def _place(utterance: Utterance, run: RunFolder) -> tuple[object, ...]:
    """Long recordings that start at the same place overlap, wherever they end."""
    seconds = min(utterance.seconds, run.info.spec.data.max_seconds)
    return utterance.audio, utterance.start, seconds, utterance.channel


def _beside_the_run(scored: Scored, run: RunFolder, asked: str | None, has_splits: bool) -> Scored:
    pairs = list(zip(scored.utterances, _splits_in(run, scored.utterances), strict=True))
    seen = sum(split in ("train", "dev") for _, split in pairs)
    learnt = f"{seen} of the {len(pairs)} clips are in the run's train or dev split"
    if asked in SPLITS and not has_splits:
        if not (kept := [own for own, split in pairs if split == asked]):
            raise UserError(f"The manifest has no splits, and no clip of the run's {asked} split. Try --split all.")
        return replace(scored, utterances=kept, notes=[*scored.notes, "The splits are those that the run drew."])
    if not seen or asked in ("train", "dev"):
        return scored
    if asked == "all":
        return replace(scored, notes=[*scored.notes, f"{learnt}, which flatters these figures."])
    if not (unseen := [(own, split) for own, split in pairs if split not in ("train", "dev")]):
        raise UserError(f"{learnt}, so none is left to test it on. --split all scores them all the same.")
    name = "test" if scored.split == "test" or all(split for _, split in unseen) else "unseen"
    notes = [*scored.notes, f"{learnt}, and are left out. --split all scores every row."]
    return replace(scored, utterances=[own for own, _ in unseen], split=name, notes=notes)


def record_test_use(model: SpeechModel | None, scored: Scored, command: str) -> None:
    """Of the run's test split, and of clips that are new to the run, on which `confirm --data` might be asked."""
    if model and model.trained_on_dev and scored.split == "dev":
        scored.notes.append(_DEV_IS_SEEN)
    if not (model and model.run):
        return
    splits = _splits_in(model.run, scored.utterances)
    if count := splits.count("test"):
        model.run.test.begin_use(command)
        scored.notes.append(
            f"{count} of these clips are in the run's test split. The run has recorded their use, "
            "so a later confirm on that split is exploratory."
        )
    if new := [own.digest for own, split in zip(scored.utterances, splits, strict=True) if own.digest and not split]:
        try:
            model.run.test.begin_use(command, new)
        except DiskFull:
            raise  # or a later confirm on these clips would pass for their first use
        except OSError:
            pass  # it may be someone else's run, and read-only

"""The rows of a manifest that a model is scored on."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from raysearch.config.sections import Data
from raysearch.corpus import unused, vocabulary
from raysearch.corpus.check import CheckedCorpus, check_clips
from raysearch.corpus.clips import Clip
from raysearch.corpus.manifest import read_manifest, relabel, require_columns
from raysearch.corpus.problems import Reading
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
class RowsToScore:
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
    keep_silent: bool = False,
    map_option: str = "data.label_map",
) -> RowsToScore:
    """Read and check the rows of a manifest that a model is to be scored on.

    By default these are the test split, or every row if there is none, without the clips that the model's `run` has
    learnt from.

    Args:
        manifest: The table of clips.
        split: The split that the user has asked for, `all`, or None for the default.
        data: How the manifest is read.
        labels: The labels that the model can give. With None, they are those of the manifest.
        on_progress: Called while the clips are checked.
        run: The run that the model comes from, if that is known.
        keep_silent: Whether silent clips stay, with no digest. The caller is then to hear long ones whole.
        map_option: The option with which the caller's user renames labels, for an error message.
    """
    reading = Reading()
    listed = read_manifest(manifest, data, reading)
    require_columns(listed, data)
    relabel(listed, data, labels)  # a key of the map that matches nothing may be meant for the model's own corpus

    asked_split = _split_named(split)
    has_splits = any(utterance.split for utterance in listed)
    chosen_split = asked_split or ("test" if in_split(listed, "test") else "all")
    if chosen_split != "all" and (has_splits or not run):
        listed = in_split(listed, chosen_split)
        if not listed:
            raise UserError(f"{manifest} has no {chosen_split} rows. --split all scores every row.")

    data = data.model_copy(update={"labels": labels})
    labels = labels or sorted({utterance.label for utterance in listed})
    known = [utterance for utterance in listed if utterance.label in labels]
    unknown = Counter(utterance.label for utterance in listed if utterance.label not in labels)
    notes = []
    if unknown:
        notes.append(f"Left out {unknown.total()} utterances with labels that the model lacks: {some(list(unknown))}.")
    if not known:
        raise UserError(f"{notes[0]} It has {some(labels, 10)}. Map them with {map_option}.")
    suspect_values = [problem.message for problem in value_problems(known, data) if problem.fatal]
    if suspect_values:
        raise UserError("\n".join(suspect_values))

    corpus = check_clips(known, data, on_progress)
    if keep_silent:
        corpus = _with_silent_clips(corpus, known, on_progress)
    corpus.require_sound()
    notes += [problem.message for problem in corpus.problems]
    notes += [problem.message for problem in reading.fallbacks if problem.kind in unused.KINDS]
    scored = RowsToScore(corpus.utterances, labels, chosen_split, notes, corpus.left_out, dict(unknown.most_common()))
    if run:
        return _narrowed_by_run(scored, run, asked_split, has_splits)
    return scored


def _split_named(split: str | None) -> str | None:
    """Return the usual name of the split that the user asked for, or None if they named none."""
    if not split:
        return None
    if split == "all":
        return split
    try:
        return vocabulary.split(split)
    except ValueError:
        raise UserError(f"--split is {split!r}. Choose from: {', '.join(SPLITS)}, all.") from None


def _with_silent_clips(corpus: CheckedCorpus, listed: list[Utterance], on_progress: OnProgress) -> CheckedCorpus:
    """Put back the silent clips that the check left out.

    Silence is what a recording holds, and no fault of its file. If it were left out, a model would gain by it.
    """
    faults = {id(clip.utterance): clip.fault for clip in corpus.left_out}
    usable = iter(corpus.utterances)
    rows = []
    for utterance in listed:
        if id(utterance) not in faults:
            rows.append(next(usable))
        elif faults[id(utterance)] == "silent":
            rows.append(utterance)

    problems = corpus.problems
    not_silent = [utterance for utterance in listed if faults.get(id(utterance)) != "silent"]
    if len(not_silent) < len(listed) and any(problem.fatal for problem in problems):
        problems = check_clips(not_silent, corpus.data, on_progress).problems if not_silent else []
    harmless_kinds = ["silent"]
    if corpus.data.long_clips == "split":
        harmless_kinds.append("long")
    return replace(
        corpus,
        utterances=rows,
        left_out=[clip for clip in corpus.left_out if clip.fault != "silent"],
        problems=[problem for problem in problems if problem.kind not in harmless_kinds],
    )


def _splits_in(run: RunFolder, utterances: list[Utterance]) -> list[str]:
    """Return the split in which the run has each utterance's audio, under whatever name, or "" if it has not got it."""
    split_of: dict[object, str] = {}  # by digest, and by place
    # Train comes last, so that a clip that is in both train and test counts as in train.
    for utterance in sorted(run.utterances, key=lambda utterance: -SPLITS.index(utterance.split)):
        split_of[utterance.digest] = utterance.split
        split_of[_clip_key(utterance, run)] = utterance.split
    split_of.pop("", None)  # silent clips have no digest
    return [split_of.get(utterance.digest) or split_of.get(_clip_key(utterance, run), "") for utterance in utterances]


def _clip_key(utterance: Utterance, run: RunFolder) -> tuple[object, ...]:
    """Return where a clip lies. Long recordings that start at the same place overlap, so their ends are ignored."""
    seconds = min(utterance.seconds, run.info.spec.data.max_seconds)
    return utterance.audio, utterance.start, seconds, utterance.channel


def _narrowed_by_run(scored: RowsToScore, run: RunFolder, asked: str | None, has_splits: bool) -> RowsToScore:
    """Apply the run's own splits: leave out the clips that it has learnt from, unless the user asked for them."""
    pairs = list(zip(scored.utterances, _splits_in(run, scored.utterances), strict=True))
    seen = sum(split in ("train", "dev") for _, split in pairs)
    learnt = f"{seen} of the {len(pairs)} clips are in the run's train or dev split"
    if asked in SPLITS and not has_splits:
        kept = [utterance for utterance, split in pairs if split == asked]
        if not kept:
            raise UserError(f"The manifest has no splits, and no clip of the run's {asked} split. Try --split all.")
        return replace(scored, utterances=kept, notes=[*scored.notes, "The splits are those that the run drew."])
    if not seen or asked in ("train", "dev"):
        return scored
    if asked == "all":
        return replace(scored, notes=[*scored.notes, f"{learnt}, which flatters these figures."])
    unseen = [(utterance, split) for utterance, split in pairs if split not in ("train", "dev")]
    if not unseen:
        raise UserError(f"{learnt}, so none is left to test it on. --split all scores them all the same.")
    name = "test" if scored.split == "test" or all(split for _, split in unseen) else "unseen"
    notes = [*scored.notes, f"{learnt}, and are left out. --split all scores every row."]
    return replace(scored, utterances=[utterance for utterance, _ in unseen], split=name, notes=notes)


def record_test_use(model: SpeechModel | None, scored: RowsToScore, command: str) -> None:
    """Record in the model's run that held-out clips were scored, and add notes on that to `scored`.

    These are the clips of its test split, and those that are new to it, on which `confirm --data` might be asked.
    """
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
    pairs = zip(scored.utterances, splits, strict=True)
    new_digests = [utterance.digest for utterance, split in pairs if utterance.digest and not split]
    if new_digests:
        try:
            model.run.test.begin_use(command, new_digests)
        except DiskFull:
            raise  # or a later confirm on these clips would pass for their first use
        except OSError:
            pass  # it may be someone else's run, and read-only

"""The data check: what is in a corpus and what is wrong with it, found before any training starts."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from raysearch.config.sections import Data
from raysearch.corpus.clips import END_SLACK, Clip, inspect_clips
from raysearch.corpus.folds import assign_folds
from raysearch.corpus.label_skew import LabelSkew, label_skew
from raysearch.corpus.problems import Problem, Reading
from raysearch.corpus.utterances import SPLITS, Utterance, cells_of, in_split, unseen
from raysearch.corpus.values.bands import bands_text
from raysearch.corpus.values.suspect_values import value_problems
from raysearch.errors import UserError, some
from raysearch.fairness.metrics import COMPARABLE, languages_with_a_gap
from raysearch.fairness.resampling import too_many_counts
from raysearch.fairness.speakers import lacking_speakers, lacking_text
from raysearch.features import audio
from raysearch.progress import OnProgress, ignore
from raysearch.schema import Record

MIN_CELL_UTTERANCES = 30  # below this, a cell's accuracy is uncertain by more than 18 points
MIN_CELL_SPEAKERS = 5
MIN_KNOWN_SHARE = 0.8  # of the training utterances, whose group is known
_PATH_ADVICE = "Paths count from the manifest's folder, or from data.root."
_TIME_ADVICE = "Times are seconds within the audio file. If they are not, add --set data.columns.COLUMN=null for each."
_CHANNEL_ADVICE = "If each file holds one channel already, add --set data.columns.COLUMN=null for the channel's column."
_LANGUAGE_NAMES = {"de": "German", "en": "English", "ja": "Japanese", "pl": "Polish"}  # those of the importers


class CellCount(Record):
    split: str
    language: str
    group: str | None
    count: int
    speakers: int
    labels: dict[str, int]


class DataSummary(Record):
    utterances: int
    seconds: float
    cells: list[CellCount]
    labels: dict[str, int]
    left_out: int
    problems: list[Problem]
    label_skew: LabelSkew | None = None


@dataclass(frozen=True)
class CheckedCorpus:
    data: Data
    utterances: list[Utterance]  # the usable ones
    left_out: list[Clip]
    problems: list[Problem]

    def require_sound(self) -> None:
        """Raise a `UserError` that lists the fatal problems, if there are any."""
        if fatal := [problem.message for problem in self.problems if problem.fatal]:
            raise UserError("\n".join(fatal))

    def summary(self) -> DataSummary:
        cells = [
            CellCount(
                split=split,
                language=language,
                group=group or None,
                count=len(members),
                speakers=len(_speakers(members)),
                labels=_label_counts(members),
            )
            for (split, language, group), members in _by_cell(self.utterances, self.data).items()
        ]
        return DataSummary(
            utterances=len(self.utterances),
            seconds=sum(utterance.seconds for utterance in self.utterances),
            cells=cells,
            labels=_label_counts(self.utterances),
            left_out=len(self.left_out),
            problems=self.problems,
            label_skew=label_skew(self.utterances, self.data),
        )


def check_clips(utterances: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore) -> CheckedCorpus:
    """Check only the audio of each utterance."""
    clips = inspect_clips(utterances, data, on_progress)
    usable = [clip.utterance for clip in clips if clip.usable]
    left_out = [clip for clip in clips if not clip.usable]
    return CheckedCorpus(data, usable, left_out, list(_clip_problems(clips, data)))


def check_corpus(
    utterances: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore, reading: Reading | None = None
) -> CheckedCorpus:
    """Check the audio, and whether the splits can be trained on and can show a gap.

    If `data.folds` is set, this also gives each usable utterance its fold. The fallbacks of `reading` become the first
    problems of the result.
    """
    corpus = check_clips(utterances, data, on_progress)
    usable = corpus.utterances
    problems = corpus.problems
    if reading:
        problems[:0] = reading.fallbacks
    if not usable:
        return corpus

    problems.extend(_band_notes(usable, data))
    as_evaluated = usable
    if data.folds:
        assign_folds(usable, data)
        # The dev figures are then measured on all folds together.
        as_evaluated = [replace(utterance, split="dev") if utterance.fold else utterance for utterance in usable]
    problems.extend(value_problems(usable, data))
    problems.extend(_label_problems(usable))
    problems.extend(_duplicate_audio_problems(as_evaluated))
    problems.extend(_speaker_problems(as_evaluated))
    problems.extend(_cell_problems(as_evaluated, data))
    problems.extend(_fold_problems(usable, data))
    problems.extend(_claim_problems(as_evaluated, data))
    skew = label_skew(usable, data)
    if skew and skew.is_notable:
        problems.append(Problem("label_skew", skew.text(" & ".join(data.group)), [skew.language]))
    return corpus


def _band_notes(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    speakers = [utterance.speaker for utterance in utterances]
    for name in (*data.group, *data.stratum):
        values = [utterance.value(name) for utterance in utterances]
        if text := bands_text(name, values, speakers):
            yield Problem("bands", text, [name])


def _label_counts(utterances: Sequence[Utterance]) -> dict[str, int]:
    return dict(sorted(Counter(utterance.label for utterance in utterances).items()))


def _speakers(utterances: Sequence[Utterance]) -> set[str]:
    return {utterance.speaker for utterance in utterances} - {""}


def _by_cell(utterances: Sequence[Utterance], data: Data) -> dict[tuple[str, str, str], list[Utterance]]:
    """Group the utterances by (split, language, group), in that order. An unknown group is the empty string."""
    cells = defaultdict(list)
    for utterance in utterances:
        cells[utterance.split, utterance.key(data.stratum) or "unknown", utterance.key(data.group)].append(utterance)
    return dict(sorted(cells.items(), key=lambda cell: (SPLITS.index(cell[0][0]), cell[0][1:])))


def _clip_problems(clips: Sequence[Clip], data: Data) -> Iterator[Problem]:
    long_fate = "heard in windows" if data.long_clips == "split" else "left out"
    descriptions = {
        "missing": "missing, and left out",
        "pointer": "not fetched, and left out",
        "corrupt": "corrupt, and left out",
        "empty": "empty, and left out",
        "silent": "silent, and so not trained on, and wrong wherever a model is scored",
        "short": f"shorter than {data.min_seconds:g} s, and left out",
        "long": f"longer than {data.max_seconds:g} s, and {long_fate}",
        "outside": "past the end of the recording, and left out",
        "cut_short": "shorter than the file's header states, as after a broken copy, and used as far as it goes",
        "damaged": "damaged in places, and used without them",
        "rescaled": "stored as floats at the scale of whole numbers, and scaled down",
        "tracks": "stored with several audio tracks, which are mixed as channels are unless channel_index picks one",
    }
    for fault, description in descriptions.items():
        if faulty := [clip for clip in clips if clip.fault == fault]:
            names = [clip.utterance.place + (f" ({clip.detail})" if clip.detail else "") for clip in faulty]
            counts = Counter(f"{clip.utterance.split} {clip.utterance.key(data.group) or 'unknown'}" for clip in faulty)
            tally = ", ".join(f"{count} {cell}" for cell, count in sorted(counts.items()))
            subject = "1 clip is" if len(faulty) == 1 else f"{len(faulty)} clips are"
            yield Problem(fault, f"{subject} {description} ({tally}): {some(names, 3)}.", names)
    unusable = [clip for clip in clips if not clip.usable]
    if len(unusable) > data.max_unusable * len(clips) or len(unusable) == len(clips):
        fault_counts = Counter(clip.fault for clip in unusable)
        faults = ", ".join(f"{count} {fault}" for fault, count in fault_counts.items())
        message = (
            f"{len(unusable)} of {len(clips)} clips are unusable ({faults}), such as {unusable[0].utterance.audio}. "
            f"That is more than data.max_unusable ({data.max_unusable:.0%}): mend them, or raise it. "
            + _advice(unusable)
        )
        yield Problem("too_many_unusable", message, fatal=True)


def _advice(unusable: Sequence[Clip]) -> str:
    """Say how to mend the most common fault."""
    fault = Counter(clip.fault for clip in unusable).most_common(1)[0][0]
    detail = next(clip.detail for clip in unusable if clip.fault == fault)
    if fault == "pointer":
        return f"Each is {detail}."
    if fault == "missing":
        return f"As to the first: {detail}. {_PATH_ADVICE}" if detail else _PATH_ADVICE
    if fault == "outside":
        return _likely_cause_of_times([clip.utterance for clip in unusable if clip.fault == "outside"])
    if "no channel" in detail:
        return f"As to the first: {detail}. {_CHANNEL_ADVICE}"
    return "The notes of `raysearch check` give each cause."


def _likely_cause_of_times(outside: Sequence[Utterance]) -> str:
    """Say why segments lie outside their recordings, by how far the last one in one recording does."""
    path = outside[0].audio
    last = max(utterance.end or utterance.start for utterance in outside if utterance.audio == path)
    ratio = last / (audio.duration(path) or math.inf)
    wanted = (outside[0].end or math.inf) - outside[0].start
    if abs(wanted - (audio.duration(path) or 0)) < END_SLACK:
        return f"The files seem to be cut already, so the times are those of a longer recording. {_TIME_ADVICE}"
    if 50 < ratio < 1100:
        return "The times seem to be milliseconds. If so, rename their columns to start_ms and end_ms."
    if ratio >= 1100:
        return "The times seem to count samples. If so, divide them by the sampling rate."
    return _TIME_ADVICE


def _label_problems(utterances: Sequence[Utterance]) -> Iterator[Problem]:
    for split in ("train", "dev"):
        if not in_split(utterances, split):
            yield Problem("no_split", f"The {split} split has no usable utterance.", [split], fatal=True)
    trained = {utterance.label for utterance in in_split(utterances, "train")}
    if len(trained) == 1:
        yield Problem(
            "one_label",
            f"Every training utterance is {some(list(trained))}; two labels are needed.",
            fatal=True,
        )
    untrained = sorted({utterance.label for utterance in utterances} - trained)
    if trained and untrained:
        message = f"No training utterance has the label {some(untrained)}. See data.labels and data.label_map."
        yield Problem("unseen_label", message, untrained)


def _duplicate_audio_problems(utterances: Sequence[Utterance]) -> Iterator[Problem]:
    by_digest = defaultdict(list)
    for utterance in utterances:
        by_digest[utterance.digest].append(utterance)
    across_splits = []
    within_a_split = []
    conflicting = []
    for copies in by_digest.values():
        if len(copies) < 2:
            continue
        places = " = ".join(f"{copy.place} ({copy.split})" for copy in copies)
        if len({copy.split for copy in copies}) > 1:
            across_splits.append(places)
        else:
            within_a_split.append(places)
        if len({copy.label for copy in copies}) > 1:
            conflicting.append(" = ".join(f"{copy.place} ({copy.label})" for copy in copies))
    if across_splits:
        message = f"Identical audio in different splits, which flatters the figures: {some(across_splits, 2)}."
        yield Problem("identical_audio", message, across_splits)
    if within_a_split:
        message = f"Identical audio within a split, so it counts twice: {some(within_a_split, 2)}."
        yield Problem("repeated_audio", message, within_a_split)
    if conflicting:
        message = f"The same audio has different labels: {some(conflicting, 2)}."
        yield Problem("conflicting_labels", message, conflicting)


def _speaker_problems(utterances: Sequence[Utterance]) -> Iterator[Problem]:
    """Report speakers who are, or could be, in more than one split."""
    if nameless := sum(not utterance.speaker for utterance in utterances):
        who = f"{nameless} utterances name no speaker"
        if nameless == len(utterances):
            who = "The manifest names no speakers"
        yield Problem("no_speakers", f"{who}, so one voice may be in train and in test. Fill in a speaker column.")
    speaker_splits = defaultdict(set)
    for utterance in utterances:
        speaker_splits[utterance.speaker].add(utterance.split)
    for pair in itertools.combinations(SPLITS, 2):
        shared = sorted(name for name, splits in speaker_splits.items() if name and splits >= set(pair))
        if shared:
            message = f"{' and '.join(pair)} share speakers, so figures may not hold for new voices: {some(shared)}."
            yield Problem("shared_speakers", message, shared)


def _comparable_languages(utterances: Sequence[Utterance], data: Data) -> list[str]:
    return languages_with_a_gap(cells_of(utterances, data), [utterance.label for utterance in utterances])


def _cell_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Report the cells of dev and test that cannot show a trustworthy gap."""
    group_name = " & ".join(data.group)
    cells = _by_cell(utterances, data)
    if unknown := sum(len(members) for (_, _, group), members in cells.items() if not group):
        message = f"{unknown} utterances have no {group_name}. They count in accuracy, not in gaps."
        yield Problem("unknown_group", message)
    yield from _partly_known_groups(in_split(utterances, "train"), data)

    evaluated = {}  # the cells of dev and test whose group is known
    group_counts: dict[tuple[str, str], int] = {}  # by split and language
    for (split, language, group), members in cells.items():
        if split == "train":
            continue
        group_counts.setdefault((split, language), 0)
        if group:
            evaluated[split, language, group] = members
            group_counts[split, language] += 1

    one_group = [f"{split} {language}" for (split, language), count in group_counts.items() if count < 2]
    if one_group:
        message = f"Fewer than two values of {group_name}, so no gap, in: {some(one_group)}."
        yield Problem("one_group", message, one_group)

    comparable = {split: _comparable_languages(in_split(utterances, split), data) for split in ("dev", "test")}
    incomparable = [
        f"{split} {language}"
        for (split, language), count in group_counts.items()
        if count >= 2 and language not in comparable[split]
    ]
    if incomparable:
        message = f"The groups have too few emotions in common for an AVG gap, in: {some(incomparable)}. {COMPARABLE}"
        yield Problem("few_emotions", message, incomparable)

    small = [
        f"{' '.join(cell)} ({len(members)})"
        for cell, members in evaluated.items()
        if len(members) < MIN_CELL_UTTERANCES
    ]
    if small:
        message = f"Fewer than {MIN_CELL_UTTERANCES} utterances, so a gap is mostly noise, in: {some(small)}."
        yield Problem("few_utterances", message, small)

    speaker_counts = {cell: len(_speakers(members)) for cell, members in evaluated.items()}
    yield from _few_speaker_problems(speaker_counts, group_name)


def _partly_known_groups(train: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    known = [utterance for utterance in train if utterance.key(data.group)]
    if 0 < len(known) < MIN_KNOWN_SHARE * len(train):
        count = f"{len(known)} of the {len(train)} training utterances"
        if all(utterance.speaker for utterance in train):
            count = f"{len(_speakers(known))} of the {len(_speakers(train))} training speakers"
        message = (
            f"Only {count} have a known {' & '.join(data.group)}. The corrections for skew and the gap penalty act on "
            "those alone, and are much weaker for it. Fill in what the speakers have stated; it is never guessed."
        )
        yield Problem("partly_known_groups", message)


def _few_speaker_problems(speaker_counts: dict[tuple[str, str, str], int], group_name: str) -> Iterator[Problem]:
    distinct_counts = defaultdict(set)
    for (split, language, _), count in speaker_counts.items():
        distinct_counts[language, split].add(count)
    one_speaker = [language_and_split for language_and_split, counts in distinct_counts.items() if counts == {1}]
    if one_speaker:
        languages = list(dict.fromkeys(language for language, _ in one_speaker))
        splits = list(dict.fromkeys(split for _, split in one_speaker))
        names = " and ".join(_LANGUAGE_NAMES.get(language, language) for language in languages)
        verb = "have" if len(languages) > 1 else "has"
        message = (
            f"{names} {verb} one speaker per {group_name} in {' and '.join(splits)}, "
            f"so there a {group_name} gap cannot be told from a difference between speakers."
        )
        yield Problem("one_speaker", message, languages)
    few = [f"{' '.join(cell)} ({count})" for cell, count in speaker_counts.items() if 0 < count < MIN_CELL_SPEAKERS]
    if few:
        message = f"Fewer than {MIN_CELL_SPEAKERS} speakers, so a gap holds for these speakers only, in: {some(few)}."
        yield Problem("few_speakers", message, few)


def _claim_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Report now what would otherwise stop the intervals or `confirm` only after the search."""
    test = unseen(utterances)
    classes = len({utterance.label for utterance in utterances})
    for members in (in_split(utterances, "dev"), test):
        if not members:
            continue
        if message := too_many_counts(cells_of(members, data), classes):
            yield Problem("too_many_cells", message, fatal=True)
            return
    if test:
        speakers = [utterance.speaker for utterance in test]
        shortfalls = lacking_speakers(cells_of(utterances, data), cells_of(test, data), speakers)
        if text := lacking_text(shortfalls):
            yield Problem("cannot_confirm", f"`confirm` could not test a claim on the test split: {text}")


def _fold_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Report folds that share speakers, and suggest folds where dev has few speakers."""
    speaker_folds: dict[str, set[int]] = defaultdict(set)
    for utterance in utterances:
        if utterance.fold:
            speaker_folds[utterance.speaker].add(utterance.fold)
    shared = sorted(name for name, folds in speaker_folds.items() if name and len(folds) > 1)
    if shared:
        message = f"The folds share speakers, so figures may not hold for new voices: {some(shared)}."
        yield Problem("shared_speakers", message, shared)

    cells = _by_cell(utterances, data)
    thin_cells = []  # each as its number of speakers in dev, and in dev and train together
    for (split, language, group), members in cells.items():
        if split == "dev" and group and 0 < len(_speakers(members)) < MIN_CELL_SPEAKERS:
            train = cells.get(("train", language, group), [])
            thin_cells.append((len(_speakers(members)), len(_speakers(members + train))))
    if data.folds or not thin_cells:
        return
    in_dev, outside_test = min(thin_cells)
    if outside_test > in_dev:
        yield Problem(
            "use_folds",
            f"In dev, a cell has only {in_dev} speaker(s). With --set data.folds=5, all {outside_test} of its speakers "
            "outside the test split would judge each setting, for about five times the training.",
        )

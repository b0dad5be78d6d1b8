"""What is in a corpus and what is wrong with it, before any training is paid for."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from raysearch.config.sections import Data
from raysearch.corpus.clips import Clip, inspect_clips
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
from raysearch.progress import OnProgress, ignore
from raysearch.schema import Record

MIN_CELL_UTTERANCES = 30  # below this, a cell's accuracy is uncertain by more than 18 points
MIN_CELL_SPEAKERS = 5
_PATHS = "Paths count from the manifest's folder, or from data.root."
_TIMES = "Times are seconds within the audio file. If they are not, add --set data.columns.COLUMN=null for each."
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
        if fatal := [problem.message for problem in self.problems if problem.fatal]:
            raise UserError("\n".join(fatal))

    def summary(self) -> DataSummary:
        cells = [
            CellCount(
                split=s,
                language=n,
                group=g or None,
                count=len(own),
                speakers=len(_speakers(own)),
                labels=_label_counts(own),
            )
            for (s, n, g), own in _by_cell(self.utterances, self.data).items()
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
    """The audio alone."""
    clips = inspect_clips(utterances, data, on_progress)
    usable, left_out = (
        [clip.utterance for clip in clips if clip.usable],
        [clip for clip in clips if not clip.usable],
    )
    return CheckedCorpus(data, usable, left_out, list(_clip_problems(clips, data)))


def check_corpus(
    utterances: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore, reading: Reading | None = None
) -> CheckedCorpus:
    """The audio, and whether the splits can be trained on and show a gap."""
    corpus = check_clips(utterances, data, on_progress)
    corpus.problems[:0] = reading.fallbacks if reading else []
    if usable := corpus.utterances:
        for name in (*data.group, *data.stratum):
            if text := bands_text(name, [u.value(name) for u in usable], [u.speaker for u in usable]):
                corpus.problems.append(Problem("bands", text, [name]))
        judged = usable
        if data.folds:
            assign_folds(usable, data)
            judged = [replace(utterance, split="dev") if utterance.fold else utterance for utterance in usable]
        corpus.problems.extend(value_problems(usable, data))
        corpus.problems.extend([*_label_problems(usable), *_leaks(judged), *_cell_problems(judged, data)])
        corpus.problems.extend([*_fold_problems(usable, data), *_claim_problems(judged, data)])
    if (skew := label_skew(usable, data)) and skew.is_notable:
        corpus.problems.append(Problem("label_skew", skew.text(" & ".join(data.group)), [skew.language]))
    return corpus


def _label_counts(utterances: Sequence[Utterance]) -> dict[str, int]:
    return dict(sorted(Counter(utterance.label for utterance in utterances).items()))


def _speakers(utterances: Sequence[Utterance]) -> set[str]:
    return {utterance.speaker for utterance in utterances} - {""}


def _by_cell(utterances: Sequence[Utterance], data: Data) -> dict[tuple[str, str, str], list[Utterance]]:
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
    }
    for fault, description in descriptions.items():
        if found := [clip for clip in clips if clip.fault == fault]:
            names = [clip.utterance.place + (f" ({clip.detail})" if clip.detail else "") for clip in found]
            counts = Counter(f"{c.utterance.split} {c.utterance.key(data.group) or 'unknown'}" for c in found)
            tally = ", ".join(f"{count} {cell}" for cell, count in sorted(counts.items()))
            subject = "1 clip is" if len(found) == 1 else f"{len(found)} clips are"
            yield Problem(fault, f"{subject} {description} ({tally}): {some(names, 3)}.", names)
    unusable = [clip for clip in clips if not clip.usable]
    if len(unusable) > data.max_unusable * len(clips) or len(unusable) == len(clips):
        faults = ", ".join(f"{count} {fault}" for fault, count in Counter(c.fault for c in unusable).items())
        message = (
            f"{len(unusable)} of {len(clips)} clips are unusable ({faults}), such as {unusable[0].utterance.audio}. "
            f"That is more than data.max_unusable ({data.max_unusable:.0%}): mend them, or raise it. "
            + _advice(unusable)
        )
        yield Problem("too_many_unusable", message, fatal=True)


def _advice(unusable: Sequence[Clip]) -> str:
    """On the commonest fault."""
    fault = Counter(clip.fault for clip in unusable).most_common(1)[0][0]
    detail = next(clip.detail for clip in unusable if clip.fault == fault)
    if fault == "pointer":
        return f"Each is {detail}."
    if fault == "missing":
        return f"As to the first: {detail}. {_PATHS}" if detail else _PATHS
    return _TIMES if fault == "outside" else "The notes of `raysearch check` give each cause."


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
    if trained and (new := sorted({utterance.label for utterance in utterances} - trained)):
        message = f"No training utterance has the label {some(new)}. See data.labels and data.label_map."
        yield Problem("unseen_label", message, new)


def _leaks(utterances: Sequence[Utterance]) -> Iterator[Problem]:
    same_audio, speaker_splits = defaultdict(list), defaultdict(set)
    for utterance in utterances:
        same_audio[utterance.digest].append(utterance)
        speaker_splits[utterance.speaker].add(utterance.split)
    copies = [members for members in same_audio.values() if len(members) > 1]
    for across, kind, effect in (
        (True, "identical_audio", "in different splits, which flatters the figures"),
        (False, "repeated_audio", "within a split, so it counts twice"),
    ):
        found = [members for members in copies if (len({u.split for u in members}) > 1) == across]
        if names := [" = ".join(f"{u.place} ({u.split})" for u in members) for members in found]:
            yield Problem(kind, f"Identical audio {effect}: {some(names, 2)}.", names)
    if names := [
        " = ".join(f"{u.place} ({u.label})" for u in own) for own in copies if len({u.label for u in own}) > 1
    ]:
        yield Problem("conflicting_labels", f"The same audio has different labels: {some(names, 2)}.", names)
    if nameless := sum(not utterance.speaker for utterance in utterances):
        who = (
            "The manifest names no speakers"
            if nameless == len(utterances)
            else f"{nameless} utterances name no speaker"
        )
        yield Problem("no_speakers", f"{who}, so one voice may be in train and in test. Fill in a speaker column.")
    for pair in itertools.combinations(SPLITS, 2):
        if shared := sorted(name for name, splits in speaker_splits.items() if name and splits >= set(pair)):
            message = f"{' and '.join(pair)} share speakers, so figures may not hold for new voices: {some(shared)}."
            yield Problem("shared_speakers", message, shared)


def _comparable_languages(utterances: Sequence[Utterance], data: Data) -> list[str]:
    return languages_with_a_gap(cells_of(utterances, data), [utterance.label for utterance in utterances])


def _cell_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    group_name = " & ".join(data.group)
    cells = _by_cell(utterances, data)
    if unknown := sum(len(members) for (_, _, group), members in cells.items() if not group):
        yield Problem(
            "unknown_group",
            f"{unknown} utterances have no {group_name}. They count in accuracy, not in gaps.",
        )
    judged = {cell: members for cell, members in cells.items() if cell[0] != "train" and cell[2]}
    groups = Counter(cell[:2] for cell in judged)
    places = dict.fromkeys(cell[:2] for cell in cells if cell[0] != "train")
    if alone := [" ".join(place) for place in places if groups[place] < 2]:
        yield Problem("one_group", f"Fewer than two values of {group_name}, so no gap, in: {some(alone)}.", alone)
    comparable = {split: _comparable_languages(in_split(utterances, split), data) for split in ("dev", "test")}
    several = [place for place in places if groups[place] >= 2]
    if apart := [f"{split} {language}" for split, language in several if language not in comparable[split]]:
        message = f"The groups have too few emotions in common for an AVG gap, in: {some(apart)}. {COMPARABLE}"
        yield Problem("few_emotions", message, apart)
    if small := [f"{' '.join(c)} ({len(m)})" for c, m in judged.items() if len(m) < MIN_CELL_UTTERANCES]:
        message = f"Fewer than {MIN_CELL_UTTERANCES} utterances, so a gap is mostly noise, in: {some(small)}."
        yield Problem("few_utterances", message, small)
    speakers = {cell: len(_speakers(members)) for cell, members in judged.items()}
    counts = defaultdict(set)
    for (split, language, _), count in speakers.items():
        counts[language, split].add(count)
    if single := [place for place, found in counts.items() if found == {1}]:
        languages, splits = (list(dict.fromkeys(column)) for column in zip(*single, strict=True))
        names = " and ".join(_LANGUAGE_NAMES.get(language, language) for language in languages)
        message = (
            f"{names} {'have' if languages[1:] else 'has'} one speaker per {group_name} in {' and '.join(splits)}, "
            f"so there a {group_name} gap cannot be told from a difference between speakers."
        )
        yield Problem("one_speaker", message, languages)
    if few := [f"{' '.join(cell)} ({count})" for cell, count in speakers.items() if 0 < count < MIN_CELL_SPEAKERS]:
        message = f"Fewer than {MIN_CELL_SPEAKERS} speakers, so a gap holds for these speakers only, in: {some(few)}."
        yield Problem("few_speakers", message, few)


def _claim_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """What would otherwise be met only after the search."""
    test = unseen(utterances)
    classes = len({utterance.label for utterance in utterances})
    limits = (too_many_counts(cells_of(own, data), classes) for own in (in_split(utterances, "dev"), test) if own)
    if message := next(filter(None, limits), None):
        yield Problem("too_many_cells", message, fatal=True)
    elif test:
        lacks = lacking_speakers(cells_of(utterances, data), cells_of(test, data), [u.speaker for u in test])
        if text := lacking_text(lacks):
            yield Problem("cannot_confirm", f"`confirm` could not test a claim on the test split: {text}")


def _fold_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    folds: dict[str, set[int]] = defaultdict(set)
    for utterance in utterances:
        folds[utterance.speaker] |= {utterance.fold} - {0}
    if shared := sorted(name for name, own in folds.items() if name and len(own) > 1):
        message = f"The folds share speakers, so figures may not hold for new voices: {some(shared)}."
        yield Problem("shared_speakers", message, shared)
    cells = _by_cell(utterances, data)
    thin = [
        (len(_speakers(members)), len(_speakers(members + cells.get(("train", language, group), []))))
        for (split, language, group), members in cells.items()
        if split == "dev" and group and 0 < len(_speakers(members)) < MIN_CELL_SPEAKERS
    ]
    if thin and not data.folds and (fewest := min(thin))[1] > fewest[0]:
        yield Problem(
            "use_folds",
            f"In dev, a cell has only {fewest[0]} speaker(s). With --set data.folds=5, all {fewest[1]} of its speakers "
            "outside the test split would judge each setting, for about five times the training.",
        )

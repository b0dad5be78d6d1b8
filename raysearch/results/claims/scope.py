"""What unseen data can speak for: which clips, speakers, groups, classes and languages. No prediction is read."""

import functools
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raysearch.corpus.utterances import Utterance, cells_of
from raysearch.errors import some
from raysearch.fairness.measures import OF_RECALLS
from raysearch.fairness.metrics import COMPARABLE, Outcomes, languages_with_a_gap
from raysearch.fairness.speakers import Lack, lacking_speakers, lacking_text
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.held_out import LostClip

MAX_LOST = 0.1  # of a group's test clips. What cannot be read may well be what is hard
_BY_DESIGN = ("short", "long")  # the spec leaves these out


def _combinations(truth: Outcomes) -> set[tuple[str, str, str]]:
    """Return each combination of language, known group and class that has an utterance."""
    cells = truth.cells
    indices = set(zip(cells.language.tolist(), cells.group.tolist(), truth.label.tolist(), strict=True))
    return {
        (cells.languages[language], cells.groups[group], truth.classes[label])
        for language, group, label in indices
        if group < len(cells.groups)
    }


class _Coverage:
    """The languages, groups and classes that the corpus has and the test split lacks, for one attribute."""

    def __init__(self, corpus: Sequence[Utterance], test: SplitMetrics) -> None:
        cells = cells_of(corpus, test.spec.data)
        labels = [utterance.label for utterance in corpus]
        speakers = [utterance.speaker for utterance in test.utterances]
        self.covered = test.languages_with_a_gap
        self.lacks = lacking_speakers(cells, cells_of(test.utterances, test.spec.data), speakers) if speakers else []
        self.missing_languages = [language for language in cells.languages if language not in self.covered]
        self.missing_comparable_languages = [
            language for language in languages_with_a_gap(cells, labels) if language in self.missing_languages
        ]

        whole = Outcomes.of(cells, labels, labels)
        in_corpus = _combinations(Outcomes(cells, whole.classes, whole.label, whole.label))
        in_test = _combinations(test.truth)
        measured = {(language, group) for language, group, _ in in_test if language in self.covered}

        def cell_name(language: str, group: str) -> str:
            return f"{group} in {language}" if len(cells.languages) > 1 else group

        absent = {(language, group) for language, group, _ in in_corpus if language in self.covered} - measured
        self.missing_groups = [cell_name(*cell) for cell in sorted(absent)]
        classes = {(language, label) for language, _, label in in_corpus | in_test}
        wanted = {(*cell, label) for cell in measured for language, label in classes if language == cell[0]}
        self.missing_classes = [
            f"{label} for {cell_name(language, group)}" for language, group, label in sorted(wanted - in_test)
        ]

    def obstacles(self, rule: Rule) -> Iterator[str]:
        if not self.covered:
            yield f"it has no two groups to compare in audio that train and dev lack. {COMPARABLE}"
        if self.lacks:
            yield lacking_text(self.lacks)
        is_about_every_group = rule.max_recall_gap is not None or rule.max_group_drop is not None
        languages = []
        if rule.worst_language:
            languages = self.missing_languages
        elif is_about_every_group:
            languages = self.missing_comparable_languages
        if languages:
            yield (
                f"it has no two groups in {some(languages)} to compare, so nothing can be claimed for every "
                f"language. {COMPARABLE}"
            )
        if self.missing_groups and is_about_every_group:
            groups = some(self.missing_groups)
            yield f"it has too little of {groups} to measure, so nothing can be claimed for every group."
        limits_recalls = rule.max_recall_gap is not None or (rule.max_gap is not None and rule.measure in OF_RECALLS)
        if self.missing_classes and limits_recalls:
            yield f"it has no {some(self.missing_classes)}, so nothing can be claimed for every class."

    def caveats(self) -> Iterator[str]:
        if self.missing_languages:
            languages = some(self.missing_languages)
            yield f"It says nothing of {languages}, where the test split has no two groups to compare."
        if self.missing_groups or self.missing_classes:
            missing = some(self.missing_groups + self.missing_classes)
            yield f"It says nothing of {missing}, of which the test split has too little."


@dataclass(frozen=True)
class Scope:
    """The test data beside the run's corpus, from which follows what a claim can cover."""

    corpus: Sequence[Utterance]  # the run's
    test: SplitMetrics
    lost: Sequence[LostClip]
    repeated: int  # test clips whose audio has been heard before
    known_voices: Collection[str] = ()  # test speakers whose clips show that train or dev has them under another name
    unknown_labels: Mapping[str, int] = field(default_factory=dict)  # the rows with each label that the model lacks
    unexplained_labels: Sequence[str] = ()  # those of them that the user has not said are other classes

    @functools.cached_property
    def _coverages(self) -> list[_Coverage]:
        """The coverage by each judged attribute, and by the run's groups, by which the score is resampled."""
        parts = {tuple(part.spec.data.group): part for part in (self.test, *self.test.each.values())}
        return [_Coverage(self.corpus, part) for part in parts.values()]

    def _lost(self, faults_only: bool) -> dict[str, tuple[int, int]]:
        """Return, for each group, the number of its lost utterances and its total.

        Where a run has not recorded their groups, they are all counted against the smallest group.
        """
        kept = Counter(utterance.key(self.test.spec.data.group) for utterance in self.test.utterances)
        lost = Counter(clip.group for clip in self.lost if not (faults_only and clip.fault in _BY_DESIGN))
        sizes = {group: min(kept.values(), default=0) if group is None else kept[group] for group in lost}
        return {group or "unknown group": (count, count + sizes[group]) for group, count in lost.items()}

    def _unexplained_text(self) -> str:
        first = self.unexplained_labels[0]
        labels = sorted({utterance.label for utterance in self.corpus})
        return (
            f"the model lacks the label(s) {some(self.unexplained_labels, 10)}, and the other rows may be the easier "
            f"ones. It has {some(labels, 10)}. Add --map OLD=NEW for each other spelling. To leave out a class that "
            f"the model is not meant for, rename it to itself: --map {shlex.quote(f'{first}={first}')}."
        )

    def obstacle(self, rule: Rule) -> str | None:
        """Return why this data cannot test the rule's claim, or None if it can."""
        if self.unexplained_labels:  # whatever else the table lacks may follow from that
            return self._unexplained_text()
        obstacles = [text for coverage in self._coverages for text in coverage.obstacles(rule)]
        lost = self._lost(faults_only=True)
        heavy = {group: (count, total) for group, (count, total) in lost.items() if count > MAX_LOST * total}
        if heavy:
            obstacles.append(
                f"too many of its clips could not be used ({_tally(heavy)}), and the rest may be the easier ones. "
                "Mend them, and search again."
            )
        return " Also, ".join(dict.fromkeys(obstacles)) or None

    @property
    def lacks(self) -> list[Lack]:
        return [lack for coverage in self._coverages for lack in coverage.lacks]

    def losses(self) -> list[str]:
        if not self.lost:
            return []
        return [f"{len(self.lost)} test clip(s) could not be used ({_tally(self._lost(faults_only=False))})."]

    def facts(self) -> dict[str, Any]:
        """Return the scope as fields of a verdict. The caveats reach the model card, so they name no speaker."""
        known = {utterance.speaker for utterance in self.corpus if utterance.split != "test"} - {""}
        known.update(self.known_voices)
        shared = sorted(known & {utterance.speaker for utterance in self.test.utterances})
        unknown_rows = sum(self.unknown_labels.values())
        caveats = []
        if unknown_rows:
            tally = some([f"{label} ({count})" for label, count in self.unknown_labels.items()], 10)
            caveats.append(f"{unknown_rows} row(s) have labels that the model lacks, and do not count: {tally}.")
        if self.repeated:
            caveats.append(f"{self.repeated} test clip(s) repeat audio that is used elsewhere, and do not count.")
        caveats += self.losses()
        if shared:
            caveats.append(
                f"{len(shared)} test speaker(s) are also in train or dev, so this may not hold for new voices."
            )
        caveats += [text for coverage in self._coverages if coverage.covered for text in coverage.caveats()]
        return {
            "caveats": list(dict.fromkeys(caveats)),
            "left_out": self.repeated + unknown_rows,
            "unknown_labels": dict(self.unknown_labels),
            "shared_speakers": shared,
        }


def _tally(lost: dict[str, tuple[int, int]]) -> str:
    return ", ".join(f"{count} of {total} for {group}" for group, (count, total) in sorted(lost.items()))

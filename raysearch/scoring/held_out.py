"""Unseen clips: the run's test split, or new speakers. Predictions on them are made only when they are asked for."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from raysearch.corpus.manifest import require_columns
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import Renaming, value_key
from raysearch.errors import UserError, some
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.progress import OnProgress, ignore
from raysearch.results.claims.scope import Scope
from raysearch.results.split_metrics import SplitMetrics, counted_in_test, require_test_split, seen_test_clips
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.held_out import LostClip
from raysearch.scoring.copies import (
    Fingerprints,
    copies_of,
    fingerprints_of,
    record_test_copies,
    repeats_under_other_names,
    run_fingerprints,
)
from raysearch.scoring.model_host import ModelHost, Scoring
from raysearch.scoring.refit import needs_refit, refit, stored_adapter
from raysearch.scoring.rows import rows_to_score

MIN_COPIES_OF_A_VOICE = 2  # a single clip may have been filed under the wrong speaker


def _predict(
    run: RunFolder, checkpoint: str, utterances: Sequence[Utterance], host: ModelHost, on_progress: OnProgress
) -> pa.Table:
    """Return a checkpoint's predictions. If the checkpoint has no weights yet, it is refitted first."""
    adapter = refit(run, checkpoint, on_progress) if needs_refit(run, checkpoint) else stored_adapter(run, checkpoint)
    spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
    return host.call(spec, Scoring.predictions, spec, run.info.labels, utterances, adapter)


def predictions_on_test(
    run: RunFolder, checkpoint: str, host: ModelHost, on_progress: OnProgress, record_use: Callable[[], object] = ignore
) -> pa.Table:
    """Return a checkpoint's predictions on the test split, making and storing them if the run has none.

    `record_use` is called once they are at hand, and before they are stored or looked at.
    """
    stored = run.test.predictions(checkpoint)
    table = stored
    if table is None:
        run.restore_audio()
        test = upgrade.whole_recordings(require_test_split(run), run.info.reader, run.info.spec.data)
        table = _predict(run, checkpoint, test, host, on_progress)
        upgrade.require_speech_model(run.info.reader, table["prediction"].to_pylist())
    record_use()
    if stored is None:
        run.test.add_predictions(checkpoint, table)
    return table


def metrics_on_test(
    run: RunFolder,
    on_progress: OnProgress,
    record_use: Callable[[], object] = ignore,
    view: View = AS_SEARCHED,
    host: ModelHost | None = None,
) -> SplitMetrics:
    """Return the test split's metrics. Without a `host`, predictions are made in this process."""
    scoring_host = host or ModelHost(None, on_progress)
    return SplitMetrics.of_stored_test(
        run, lambda name: predictions_on_test(run, name, scoring_host, on_progress, record_use), view
    )


def scope_of_test(
    run: RunFolder, on_progress: OnProgress, record_use: Callable[[], object], view: View, host: ModelHost
) -> Scope:
    """Return the run's test split as the scope of a claim. Its copies of other clips do not count."""
    require_test_split(run)
    record_test_copies(run, on_progress)
    test = metrics_on_test(run, on_progress, record_use, view, host)
    seen_clips = Counter(utterance.speaker for utterance in seen_test_clips(run) if utterance.speaker)
    known_voices = [speaker for speaker, count in seen_clips.items() if count >= MIN_COPIES_OF_A_VOICE]
    return Scope(view.utterances(run), test, run.test.lost(), counted_in_test(run).count(False), known_voices)


def _require_new(run: RunFolder, manifest: str | Path, utterances: Sequence[Utterance]) -> None:
    """Raise a UserError if the run already has any of these clips or speakers."""
    run_digests = {utterance.digest for utterance in run.utterances if utterance.digest}
    clips = [utterance.place for utterance in utterances if utterance.digest in run_digests]
    if clips:
        raise UserError(f"{manifest} is not new: the run has the audio of {len(clips)} clip(s), {some(clips, 3)}.")
    run_speakers = {value_key(utterance.speaker) for utterance in run.utterances if utterance.speaker}
    speakers = {utterance.speaker for utterance in utterances if utterance.speaker}
    names = sorted(speaker for speaker in speakers if value_key(speaker) in run_speakers)
    if names:
        raise UserError(
            f"{manifest} is not new: the run has {len(names)} of its speakers, {some(names)}. "
            "Remove them, or rename them if they are other people."
        )


def _require_no_copies(
    run: RunFolder,
    manifest: str | Path,
    utterances: Sequence[Utterance],
    fingerprints: Fingerprints,
    on_progress: OnProgress,
) -> None:
    """Raise a UserError if any of these clips is one of the run's recordings, saved again."""
    originals = copies_of(run_fingerprints(run, on_progress), fingerprints)
    places = {utterance.digest: utterance.place for utterance in run.utterances}
    pairs = [
        f"{utterance.place} = {places[originals[utterance.digest]]}"
        for utterance in utterances
        if utterance.digest in originals
    ]
    if pairs:
        raise UserError(
            f"{manifest} is not new: {len(pairs)} clip(s) are the run's own recordings, saved again: "
            f"{some(pairs, 3)}. Remove them, and the other clips of their speakers."
        )


def _counted_once(utterances: Sequence[Utterance], fingerprints: Fingerprints) -> list[bool]:
    """Return whether each row counts. A repeated clip counts once. Silent clips have no digest, and all count."""
    repeats = repeats_under_other_names(utterances, fingerprints)
    counted_digests = set()
    counted = []
    for position, utterance in enumerate(utterances):
        counted.append(position not in repeats and utterance.digest not in counted_digests)
        if counted[-1] and utterance.digest:
            counted_digests.add(utterance.digest)
    return counted


def _unexplained_labels(run: RunFolder, unknown: Sequence[str], label_map: Mapping[str, str]) -> list[str]:
    """Return the unknown labels that the user has not accounted for.

    A label is accounted for if it is renamed to itself, or if `data.labels` left it out of the run's own corpus.
    """
    explained = Renaming(label_map).kept
    for problem in run.data_summary().problems:
        if problem.kind == "other_labels":
            explained.update(map(value_key, problem.items))
    return [label for label in unknown if value_key(label) not in explained]


def scope_of_new_speakers(
    run: RunFolder,
    manifest: str | Path,
    label_map: Mapping[str, str],
    on_progress: OnProgress,
    record_use: Callable[[], object],
    view: View,
    host: ModelHost,
) -> Scope:
    """Return a manifest of new speakers as the scope of a claim.

    Its rows are read as `evaluate` reads them, whatever their split. `label_map` adds to the run's own map.
    `record_use` is called before any prediction on the clips is read.
    """
    spec = run.info.spec
    data = spec.data.model_copy(update={"root": None, "label_map": {**spec.data.label_map, **label_map}})
    with decoding_once(cache_root()):
        scored = rows_to_score(
            manifest, "all", data, run.info.labels, on_progress, keep_silent=True, map_option="--map OLD=NEW"
        )
        rows = scored.utterances
        require_columns(rows, data.model_copy(update={"group": [*data.group, *view.each]}))
        _require_new(run, manifest, rows)
        fingerprints = fingerprints_of(rows, on_progress)
    _require_no_copies(run, manifest, rows, fingerprints, on_progress)
    counted = _counted_once(rows, fingerprints)

    @functools.cache
    def predictions(checkpoint: str) -> pa.Table:
        table = _predict(run, checkpoint, rows, host, on_progress)
        record_use()
        return table

    return Scope(
        view.utterances(run),
        SplitMetrics(rows, spec, predictions, view, counted),
        lost=[LostClip(clip.utterance.key(data.group), clip.fault) for clip in scored.left_out],
        repeated=counted.count(False),
        unknown_labels=scored.unknown_labels,
        unexplained_labels=_unexplained_labels(run, list(scored.unknown_labels), label_map),
    )

"""Unseen clips: the run's test split, or new speakers. Predictions on them are made only when they are asked for."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa

from raysearch.corpus.manifest import require_columns
from raysearch.corpus.utterances import Utterance, is_unseen
from raysearch.corpus.values.spellings import sameness
from raysearch.errors import UserError, some
from raysearch.progress import OnProgress, ignore
from raysearch.results.claims.scope import Scope
from raysearch.results.evidence import Evidence, require_test_split
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.held_out import LostClip
from raysearch.scoring.model_host import ModelHost, Scoring
from raysearch.scoring.refit import adapter_of
from raysearch.scoring.rows import rows_to_score


def _predicted(
    run: RunFolder, checkpoint: str, utterances: Sequence[Utterance], host: ModelHost, on_progress: OnProgress
) -> pa.Table:
    adapter = adapter_of(run, checkpoint, on_progress)
    spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
    return host.call(spec, Scoring.predictions, spec, run.info.labels, utterances, adapter)


def predictions_on_test(
    run: RunFolder, checkpoint: str, host: ModelHost, on_progress: OnProgress, on_reading: Callable[[], object] = ignore
) -> pa.Table:
    """`on_reading` is called once they are at hand, and before they are stored or looked at."""
    stored = run.test.predictions(checkpoint)
    table = stored
    if table is None:
        test = upgrade.whole_recordings(require_test_split(run), run.info.reader, run.info.spec.data)
        table = _predicted(run, checkpoint, test, host, on_progress)
        upgrade.require_speech_model(run.info.reader, table["prediction"].to_pylist())
    on_reading()
    if stored is None:
        run.test.add_predictions(checkpoint, table)
    return table


def evidence_of_test(
    run: RunFolder,
    on_progress: OnProgress,
    on_reading: Callable[[], object] = ignore,
    view: View = AS_SEARCHED,
    host: ModelHost | None = None,
) -> Evidence:
    """Without a `host`, predictions are made in this process."""
    where = host or ModelHost(None, on_progress)
    return Evidence.of_stored_test(
        run, lambda name: predictions_on_test(run, name, where, on_progress, on_reading), view
    )


def scope_of_test(
    run: RunFolder, on_progress: OnProgress, on_reading: Callable[[], object], view: View, host: ModelHost
) -> Scope:
    test = evidence_of_test(run, on_progress, on_reading, view, host)
    return Scope(view.utterances(run), test, run.test.lost(), is_unseen(run.utterances).count(False))


def _require_new(run: RunFolder, manifest: str | Path, utterances: Sequence[Utterance]) -> None:
    heard = {utterance.digest for utterance in run.utterances}
    if clips := [utterance.place for utterance in utterances if utterance.digest in heard]:
        raise UserError(f"{manifest} is not new: the run has the audio of {len(clips)} clip(s), {some(clips, 3)}.")
    known = {sameness(utterance.speaker) for utterance in run.utterances if utterance.speaker}
    if names := sorted({u.speaker for u in utterances if u.speaker and sameness(u.speaker) in known}):
        raise UserError(
            f"{manifest} is not new: the run has {len(names)} of its speakers, {some(names)}. "
            "Remove them, or rename them if they are other people."
        )


def scope_of_new_speakers(
    run: RunFolder,
    manifest: str | Path,
    on_progress: OnProgress,
    on_reading: Callable[[], object],
    view: View,
    host: ModelHost,
) -> Scope:
    """Every row of the manifest counts, whatever its split."""
    spec = run.info.spec
    data = spec.data.model_copy(update={"root": None})
    scored = rows_to_score(manifest, "all", data, run.info.labels, on_progress)
    require_columns(scored.utterances, data.model_copy(update={"group": [*data.group, *view.each]}))
    _require_new(run, manifest, scored.utterances)
    rows = list({utterance.digest: utterance for utterance in scored.utterances}.values())

    @functools.cache
    def predictions(checkpoint: str) -> pa.Table:
        table = _predicted(run, checkpoint, rows, host, on_progress)
        on_reading()
        return table

    lost = [LostClip(clip.utterance.key(data.group), clip.fault) for clip in scored.left_out]
    return Scope(
        view.utterances(run), Evidence(rows, spec, predictions, view), lost, len(scored.utterances) - len(rows)
    )

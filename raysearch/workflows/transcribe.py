"""`transcribe`: a manifest with a transcript for every row, made by Whisper."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides, override
from raysearch.config.spec import Spec
from raysearch.corpus.check import check_clips
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.manifest import manifest_columns, read_manifest
from raysearch.corpus.tables.writing import OutTable
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import clips_of
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.features.samples import MAX_CLIP_SECONDS
from raysearch.hearing.corpus_windows import with_windows
from raysearch.launch.inputs import TableSource
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress, ignore

DEFAULT_WHISPER = "openai/whisper-base"


def transcribe(
    manifest: TableSource,
    out: str | Path,
    *,
    model: str = DEFAULT_WHISPER,
    overwrite: bool = False,
    overrides: Overrides = (),
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Write a copy of a manifest in which Whisper has filled in the missing transcripts.

    Each transcript is cached as it is made, so an interrupted call goes on where it stopped.

    Args:
        manifest: The utterances, as a path or a table in memory. A row's `language` tells Whisper what to expect.
        out: The manifest to write: a .csv, .tsv, .jsonl or .parquet file.
        model: The Whisper model, as a folder or a name on the hub.
        overwrite: Whether to replace an `out` that is not as raysearch wrote it.
        overrides: Changes to the `data` section of the spec, as `KEY=VALUE` strings or a mapping.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The path of the new `manifest`, how many rows were `transcribed`, how many `kept` their own transcript, how
            many are still `blank`, and `notes`.

    Raises:
        UserError: The manifest or the model cannot be used, or `out` may not be replaced.
    """
    table = OutTable(out, overwrite)
    spec = override(override(Spec(), {"model.encoder": model}), overrides)
    listed = read_manifest(as_file(manifest), spec.data)
    require_train_extra()
    lacking = [utterance for utterance in listed if not utterance.transcript]
    with decoding_once(cache_root()):
        corpus = check_clips(lacking, spec.data, on_progress)
        made = _transcripts(corpus.utterances, spec, on_progress)
    for utterance in lacking:
        utterance.transcript = made.get(_key(utterance), "")
    table.write(manifest_columns(listed, table.path.parent))
    blank = sum(not utterance.transcript for utterance in lacking)
    return {
        "manifest": str(table.path),
        "transcribed": len(lacking) - blank,
        "kept": len(listed) - len(lacking),
        "blank": blank,
        "notes": [problem.message for problem in corpus.problems],
    }


def _key(utterance: Utterance) -> object:
    """Return what tells a row from all others. Without a column of ids, the segments of one file share an id."""
    return utterance.id, utterance.start, utterance.end, utterance.channel


def _transcripts(recordings: Sequence[Utterance], spec: Spec, on_progress: OnProgress) -> dict[object, str]:
    """Return each recording's transcript by its `_key`. Only one that is too long for Whisper is cut, at its pauses."""
    from raysearch.model.sources.hub import source_of
    from raysearch.model.transcriber import Transcriber
    from raysearch.training.engine import device_for

    whole = spec.with_settings({"data.window.typical_seconds": 20, "data.window.longest_seconds": MAX_CLIP_SECONDS})
    transcriber = Transcriber(source_of(spec.model.encoder), None, device_for(spec))
    transcripts = {}
    for done, recording in enumerate(with_windows(recordings, whole.data, on_progress), 1):
        parts = [transcriber.transcribe_with_cache(clip, recording.language) for clip in clips_of(recording)]
        transcripts[_key(recording)] = " ".join(filter(None, parts))
        on_progress("Transcribing", done, len(recordings))
    return transcripts

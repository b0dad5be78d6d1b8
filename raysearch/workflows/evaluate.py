"""`evaluate`: any model's figures on any manifest."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch.audit.baselines import hosted_baselines
from raysearch.audit.naming import zero_shot_subjects
from raysearch.config.loading import Overrides, override
from raysearch.config.spec import Spec
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.predictions import PROBABILITY
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.tables.writing import table_bytes, table_format
from raysearch.corpus.utterances import judging
from raysearch.errors import UserError
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.launch.inputs import SpecSource, TableSource
from raysearch.progress import OnProgress, ignore
from raysearch.results.evidence import Evidence, with_intervals
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_host import ModelHost, Scoring, model_host
from raysearch.scoring.opening import SpeechModel, open_model, require_transcripts
from raysearch.scoring.rows import Scored, record_test_use, rows_to_score


def _is_our_own(path: Path) -> bool:
    try:
        columns = list(read_table(path, ("id", "label", "prediction")).columns)
    except UserError:
        return False
    return [name for name in columns if not name.startswith(PROBABILITY)][-2:] in (
        ["prediction", "loss"],
        ["answer", "subject"],
    )


def evaluate(
    model: SpecSource,
    manifest: TableSource = None,
    *,
    checkpoint: str | None = None,
    adapter: bool = True,
    split: str | None = None,
    intervals: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """The metrics on a manifest. `out` gets the predictions.

    Zero-shot subjects give a list, `baselines`. With `run` in place of a manifest they are scored on its dev
    split, and join its report. With a cluster, at `address` or the job's own, a model is loaded only there.
    """
    manifest = as_file(manifest)
    if out is not None:
        out = Path(out).expanduser()
        table_format(out)
        if manifest and out.resolve() == Path(manifest).expanduser().resolve():
            raise UserError(f"--out is the manifest itself, {out}. Choose another file.")
        if out.exists() and not overwrite and not _is_our_own(out):
            raise UserError(f"{out} exists, and evaluate did not write it. Choose another --out, or add --overwrite.")
    subjects = zero_shot_subjects(model)
    with model_host(address, on_progress) as host, decoding_once(cache_root()):
        if subjects and run and not manifest and split in (None, "dev"):
            folder = RunFolder.open(run, trust_code)
            dev, info = judging(folder.utterances), folder.info
            result, table = hosted_baselines(host, subjects, dev, info.labels, info.spec, folder.location)
            result |= {"split": "dev", "notes": []}
        elif run or not manifest:
            raise UserError(
                "Give a manifest; or, for zero-shot subjects, --run RUN alone, which stands for its dev split."
            )
        elif subjects:
            spec = override(Spec(), overrides)
            scored = rows_to_score(manifest, split, spec.data, spec.data.labels, on_progress)
            result, table = hosted_baselines(host, subjects, scored.utterances, scored.labels, spec, None)
            result |= {"split": scored.split, "notes": scored.notes}
        else:
            opened = open_model(model, checkpoint, overrides, trust_code)
            scored = rows_to_score(manifest, split, opened.spec.data, opened.labels, on_progress)
            result, table = _evaluate_speech_model(host, opened, scored, adapter, intervals)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(table_bytes(table.to_pydict(), out))
    return result


def _evaluate_speech_model(
    host: ModelHost, model: SpeechModel, scored: Scored, adapter: bool, intervals: bool
) -> tuple[dict[str, Any], pa.Table]:
    require_transcripts(model.spec, scored.utterances, "Add a transcript column")
    weights = model.adapter if adapter else None
    table = host.call(model.spec, Scoring.predictions, model.spec, scored.labels, scored.utterances, weights)
    record_test_use(model if adapter else None, scored, "evaluate")
    evidence = Evidence(scored.utterances, model.spec, lambda _: table)
    figures = with_intervals(evidence.estimate("")) if intervals else evidence.figures("")
    return figures.as_json() | {
        "checkpoint": model.checkpoint if adapter else None,
        "split": scored.split,
        "notes": scored.notes,
    }, table

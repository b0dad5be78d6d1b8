"""Runs and exports that have no record of their training lengths."""

import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from transformers.models.whisper.modeling_whisper import sinusoids

from raysearch import workflows
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import in_split, to_arrow
from raysearch.errors import UserError
from raysearch.features.audio import listen
from raysearch.features.samples import digest
from raysearch.runs import upgrade_export
from raysearch.runs.folder import RunFolder
from tests.support.corpus import read_csv, tone, write_csv, write_wav


def as_format_2(location, speech_only):
    """It had no windows, and kept the first 30 s of a longer recording."""
    run = RunFolder.open(location)
    utterances = [
        replace(u, windows=None, seconds=min(u.seconds, 30), digest=digest(listen(u.audio, 30).samples))
        for u in run.utterances
    ]
    run.store.write_table("utterances.parquet", to_arrow(utterances))
    info = run.info.model_dump() | {"format": 2, "reader": 3}
    del info["spec"]["data"]["window"]
    info["spec"]["data"] |= {"long_clips": "truncate", "speech_only": speech_only}
    run.store.write_json("run.json", info)
    return RunFolder.open(location)


def test_an_old_run_gets_its_lengths_and_hears_a_long_test_recording_to_its_end(tiny, spec_path, manifest, tmp_path):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    long = write_wav(tmp_path / "long.wav", np.concatenate([tone(300, 30), tone(2400, 50)]))
    table = write_csv(tmp_path / "m.csv", [*rows, rows[-1] | {"audio": long}])
    settings = tiny(data__manifest=str(table), train__epochs=1, search__min_wf1=0)
    workflows.train(spec_path, tmp_path / "run", settings)
    measured = RunFolder.open(tmp_path / "run").info.spec.data.window
    run = as_format_2(tmp_path / "run", speech_only=True)
    assert run.info.spec.data.window == measured
    assert in_split(run.utterances, "test")[-1].seconds == 30

    with pytest.raises(UserError, match=r"data\.speech_only=false"):
        workflows.confirm(run.location, checkpoint="t000-e01", max_gap=100)
    assert not run.test.uses()
    workflows.train(spec_path, tmp_path / "run", settings)  # as the message advises
    workflows.confirm(run.location, checkpoint="t000-e01", max_gap=100)
    confirmed = run.test.predictions("t000-e01").to_pylist()[-1]
    (predicted,) = workflows.predict(run.location, long, checkpoint="t000-e01")
    assert [confirmed[f"probability_{label}"] for label in run.info.labels] == pytest.approx(
        list(predicted["probabilities"].values()), abs=1e-5
    )


def test_an_old_export_hears_in_windows(tiny, spec_path, tmp_path):
    workflows.train(spec_path, tmp_path / "run", tiny(train__epochs=1))
    workflows.export(tmp_path / "run", tmp_path / "model", checkpoint="t000-e01")
    info = json.loads((tmp_path / "model/raysearch.json").read_text())
    del info["checksum"], info["spec"]["data"]["window"]
    (tmp_path / "model/raysearch.json").write_text(json.dumps(info | {"format": 1}))
    (found,) = workflows.predict(tmp_path / "model", tone(seconds=25), rate=16000)
    assert max(segment["end"] - segment["start"] for segment in found["segments"]) <= 5.25


@pytest.mark.parametrize(("seconds", "width"), [(2.5, 512), (8, 384), (None, 512)])
def test_the_training_length_is_read_from_the_mean_of_whispers_first_layer(seconds, width):
    mean = np.random.default_rng(0).normal(0, 0.15, 4 * width).astype(np.float32)
    if seconds:
        mean[:width] += sinusoids(1500, width)[: round(50 * seconds)].mean(dim=0).numpy()
    adapter = {"speech.safetensors": safetensors.numpy.save({"linear_head.mean": mean})}
    window = upgrade_export.with_window_lengths(Spec(), adapter).data.window
    assert window.typical_seconds == pytest.approx(seconds or upgrade_export.ASSUMED_SECONDS, rel=0.1)

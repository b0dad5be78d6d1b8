"""Tables, specs and audio that are in memory give what their files do."""

import wave

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.signal import resample_poly

import raysearch
from raysearch import workflows
from raysearch.errors import UserError
from raysearch.model.classifier import Classifier
from tests.support.tiny_models import WORDS


@pytest.fixture(scope="module")
def frame(manifest):
    return pd.read_csv(manifest).assign(audio=lambda table: [manifest.parent / name for name in table["audio"]])


@pytest.fixture(scope="module")
def trained(frame, models, tmp_path_factory):
    run = tmp_path_factory.mktemp("python") / "run"
    data = {"manifest": frame, "speech_only": False}
    spec = {"data": data, "train": {"epochs": 3, "batch_size": 16}, "search": {"score": "uar"}}
    for _ in range(2):  # the second call resumes
        workflows.train(spec, run, models["classifier"])
    return run


def as_dataset(frame):
    dataset = datasets.Dataset.from_pandas(frame.astype({"audio": str}), preserve_index=False)
    return dataset.cast_column("label", datasets.ClassLabel(names=list(reversed(WORDS)))).shuffle(seed=0)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.astype({"gender": "category"}).sample(frac=1, random_state=0),
        lambda table: table.set_index("audio"),
        lambda table: pa.Table.from_pandas(table.astype({"audio": str})),
        as_dataset,
        lambda table: datasets.DatasetDict(
            {k: as_dataset(part.drop(columns="split")) for k, part in table.groupby("split")}
        ),
    ],
)
def test_a_table_in_memory_is_checked_as_its_file_is(frame, manifest, convert):
    assert workflows.check(convert(frame))["cells"] == workflows.check(manifest)["cells"]


def test_relative_paths_count_from_the_current_folder_and_a_missing_value_is_unknown(manifest, monkeypatch):
    monkeypatch.chdir(manifest.parent)
    frame = pd.read_csv(manifest)
    frame.loc[0, "gender"] = None
    found = workflows.check(frame)
    assert (found["utterances"], sum(cell["count"] for cell in found["cells"] if not cell["group"])) == (232, 1)
    with pytest.raises(UserError, match=r"\bset\b"):
        workflows.check({"manifest.csv"})


def test_results_come_as_frames_and_plots(trained, frame):
    rows, path = workflows.checkpoints(trained, as_frame=True), trained / "checkpoints/t000-e03/predictions.parquet"
    predictions = pd.read_parquet(path)
    assert list(rows["checkpoint"]) == ["t000-e01", "t000-e02", "t000-e03"] and list(rows["score"]) == list(rows["uar"])
    assert workflows.metrics(predictions) == workflows.metrics(path)
    shares = predictions[[f"probability_{word}" for word in WORDS]].to_numpy()
    assert [WORDS[index] for index in shares.argmax(axis=1)] == list(predictions["prediction"])
    assert workflows.evaluate(trained, frame, checkpoint="t000-e03", split="dev")["uar"] == rows["uar"].iloc[-1]
    front = workflows.front(trained, as_frame=True)
    assert list(front["intervals.gap"]) == [row["intervals"]["gap"] for row in workflows.front(trained)["front"]]
    for kind in ("front", "history", "hypervolume", "calibration"):
        assert workflows.plot(trained, kind)._repr_png_().startswith(b"\x89PNG")


def test_a_loaded_model_takes_paths_folders_and_arrays_and_loads_nothing_again(trained, manifest, monkeypatch):
    model, path = raysearch.load(trained), manifest.parent / "test/0.wav"
    expected = pytest.approx(workflows.predict(trained, str(path))[0]["probabilities"], abs=1e-5)
    monkeypatch.delattr(Classifier, "load")
    monkeypatch.setattr(Classifier, "load_encoder", None)
    with wave.open(str(path)) as file:
        whole = np.frombuffer(file.readframes(10**6), "<i2")
    floats = whole / 32768
    forms = [path, whole, floats, floats.tolist(), torch.tensor(floats)[None], np.stack([floats, floats], axis=1)]
    forms += [(floats, 16000), {"array": floats, "sampling_rate": 16000}]
    assert [row["probabilities"] for row in model.predict(forms, rate=16000)] == [expected] * 8
    assert [model.predict(form, rate=16000)[0]["probabilities"] for form in forms] == [expected] * 8
    in_folder = model.predict(path.parent)
    assert (len(in_folder), in_folder[0]["audio"], in_folder[0]["probabilities"]) == (64, str(path), expected)
    assert model.predict(resample_poly(floats, 3, 1), rate=48000)[0]["label"] == in_folder[0]["label"]
    for audio, message in ((floats, "needs its sampling rate"), (trained / "trials", "no audio file"), ([], "none")):
        with pytest.raises(UserError, match=message):
            model.predict(audio)
    with pytest.raises(UserError, match=r"\(20, 16000\)"):
        model.predict(np.zeros((20, 16000)), rate=16000)

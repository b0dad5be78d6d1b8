"""A run and its exports use the weights that they began with, or refuse."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.errors import ModelUnavailable
from raysearch.model.sources import weight_files
from raysearch.model.sources.staging import stage
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.pins import pins_of
from raysearch.training.schedule import Schedule
from raysearch.training.trainer_state import TrainerState
from tests.support.corpus import ROOT, WORDS
from tests.support.mirror import with_other_weights


@pytest.fixture
def trained(models, spec_path, tiny, tmp_path):
    """Settings, a run and its export, on a language model that the test may change."""
    lm = shutil.copytree(models["composed"]["model.lm"], tmp_path / "lm")
    settings = tiny(train__epochs=1, model__lm=str(lm))
    workflows.train(spec_path, tmp_path / "run", settings)
    workflows.export(tmp_path / "run", tmp_path / "export", checkpoint="t000-e01")
    return settings, tmp_path / "run", tmp_path / "export"


@pytest.fixture
def clip(manifest):
    return next(Path(manifest).parent.rglob("*.wav"))


def test_other_weights_under_the_name_are_refused_everywhere(trained, spec_path, clip, tmp_path):
    (settings, run, export), file = trained, tmp_path / "lm/model.safetensors"
    before = file.stat()
    with_other_weights(file.parent, file.parent)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` or `rsync` would leave it
    assert file.stat().st_size == before.st_size
    for use in (
        lambda: workflows.train(spec_path, run, settings),
        lambda: workflows.replay(run, 0, tmp_path / "replay"),
        lambda: workflows.confirm(run, checkpoint="t000-e01", max_gap=50),
        lambda: workflows.export(run, tmp_path / "merged", checkpoint="t000-e01", merge=True),
        lambda: workflows.predict(run, clip),
        lambda: workflows.load(export),
    ):
        with pytest.raises(ModelUnavailable, match=r"lm .*SHA-256"):
            use()


def test_a_folder_may_move_but_not_change(trained, clip, tmp_path):
    expected = workflows.predict(trained[2], clip)
    moved = (tmp_path / "lm").rename(tmp_path / "moved")
    other = with_other_weights(moved, tmp_path / "other")
    for model in trained[1:]:
        with pytest.raises(ModelUnavailable, match="does not exist"):
            workflows.load(model)
        assert workflows.predict(model, clip, overrides={"model.lm": moved}) == expected
        with pytest.raises(ModelUnavailable, match=r"/other .*SHA-256"):
            workflows.load(model, overrides={"model.lm": other})
    assert workflows.replay(trained[1], 0, tmp_path / "replay", {"model.lm": other})["evaluations"]
    assert str(other) in [pin.name for pin in RunFolder(tmp_path / "replay").info.models]


def test_a_run_and_an_export_with_no_record_still_work(trained, spec_path, clip):
    settings, run, export = trained
    expected = workflows.predict(export, clip)
    for file in (run / "run.json", export / "raysearch.json"):
        record = json.loads(file.read_text())
        del record["models"]
        file.write_text(json.dumps(record))
    (run / "trials/t000.end.json").unlink()
    assert workflows.train(spec_path, run, settings)["evaluations"]
    assert workflows.predict(run, clip) == workflows.predict(export, clip) == expected


def test_pins_reach_the_folds_and_no_sharing_key(trained):
    run = RunFolder(trained[1])
    spec, plain = run.spec_of(run.trial(0)), run.info.spec
    assert list(pins_of(FoldRun(run, 1).spec_of(run.trial(0)).model)) == run.info.models != []
    assert Schedule(spec, 64).key(TrainerState(spec), []) == Schedule(plain, 64).key(TrainerState(plain), [])


def test_a_folder_without_a_vocabulary_is_refused(models, spec_path, tiny, tmp_path):
    lm = shutil.copytree(models["composed"]["model.lm"], tmp_path / "lm", ignore=shutil.ignore_patterns("tokenizer*"))
    (lm / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(ModelUnavailable, match=r"tokenizer\.json"):
        stage(load_spec(spec_path, tiny(model__lm=str(lm))).model, WORDS)


def test_a_warm_start_reads_no_weights_and_imports_no_torch(spec_path, tiny):
    weight_files._sha256.cache_clear()  # an earlier test may have noted these digests in a cache of its own
    model = load_spec(spec_path, tiny()).model
    identity = stage(model, WORDS)
    assert identity["weights"] == [hashlib.sha256(Path(model.encoder, "model.safetensors").read_bytes()).hexdigest()]
    script = f"""
import hashlib, json, sys
sys.modules["torch"] = sys.modules["transformers"] = hashlib.file_digest = None
from raysearch.config.sections import Model
from raysearch.model.sources.staging import stage
print(json.dumps(stage(Model.model_validate_json({model.model_dump_json()!r}), {list(WORDS)!r})))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) == identity

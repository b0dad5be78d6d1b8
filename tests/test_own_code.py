"""Objectives and measures from outside the package, and who may import them."""

import json
import shutil
import sys

import pandas as pd
import pytest

import raysearch
from raysearch import user_code, workflows
from raysearch.config.loading import load_spec
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.training.schedule import Schedule
from tests.support.corpus import ROOT
from tests.support.messages import mentions

MODULES = ("focal", "false_anger", "peaks")


@pytest.fixture
def forget(monkeypatch):
    """As in a new process."""

    def run():
        user_code._trusted.clear()
        for name in MODULES:
            sys.modules.pop(name, None)

    # An earlier test may have loaded the examples' own spec, whose folder would hide the project's copies.
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder != str(ROOT / "examples")])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    run()
    yield run
    run()


@pytest.fixture
def project(tmp_path, monkeypatch, forget):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "project"))
    shutil.copy(ROOT / "tests/model/own_backbone.py", "peaks.py")
    return tmp_path / "project"


def edit(path):
    path.write_text(path.read_text() + "\nCHANGED = True\n")


def test_the_users_measure_is_recorded_with_an_interval_a_noise_floor_and_a_verdict(project, tiny):
    last = workflows.train("own.yaml", "run", tiny())["evaluations"][-1]
    table = pd.read_parquet("run/checkpoints/t000-e03/predictions.parquet").query("label != 'anger'")
    rates = (table["prediction"] == "anger").groupby([table["language"], table["gender"]]).mean().unstack()
    assert last["gap"] == pytest.approx(100 * (rates["female"] - rates["male"]).abs().mean())
    best = workflows.front("run")["front"][0]
    assert best["intervals"]["gap"][0] <= best["gap"] <= best["intervals"]["gap"][1] and best["noise_floor"]
    assert [workflows.confirm("run", max_gap=limit, checkpoint="t000-e03")["confirmed"] for limit in (99, 0.1)] == [
        True,
        False,
    ]


def test_looking_at_a_run_and_loading_an_export_import_nothing_unless_asked(project, tiny, forget, cli, manifest):
    workflows.train("own.yaml", "run", tiny())
    workflows.export("run", "model")
    workflows.train("cpu", "peaks run", tiny(model__backbone="peaks:Peaks", train__epochs=1))
    workflows.export("peaks run", "peaks model")
    gaps, clip = [row["gap"] for row in workflows.front("run")["front"]], manifest.parent / "test/0.wav"
    forget()
    for command in ("status", "front", "select", "report"):
        assert cli(command, "run").code == 0
    assert [row["gap"] for row in cli("front", "run", "--json").json["front"]] == gaps
    assert "--trust-code" in cli("front", "run").out and raysearch.load("model").predict(clip)[0]["label"]
    assert "--trust-code" in cli("predict", "peaks model", clip).err
    info = json.loads((project / "peaks model/raysearch.json").read_text())
    info["spec"]["code"] = {}  # a folder cannot get its code run by hiding it
    (project / "peaks model/raysearch.json").write_text(json.dumps(info))
    assert "--trust-code" in cli("predict", "peaks model", clip).err
    assert not set(MODULES) & sys.modules.keys()
    assert cli("predict", "peaks run", clip, "--trust-code", "--json").json[0]["label"]
    forget()
    assert cli("front", "run", "--trust-code", "--json").json["front"][0]["intervals"]["gap"]


def test_it_resumes_exactly_and_changed_code_shares_nothing(project, tiny, forget):
    def interrupt(row):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        workflows.train("own.yaml", "cut", tiny(), on_checkpoint=interrupt)
    cut, whole = (workflows.train("own.yaml", name, tiny())["evaluations"] for name in ("cut", "whole"))
    assert [row["dev_loss"] for row in cut] == [row["dev_loss"] for row in whole]
    checkpoints, notes = RunFolder.open("whole").checkpoints(), []
    assert Schedule(load_spec("own.yaml", tiny(model__linear_head="start")), 67).follows(checkpoints)
    edit(project / "focal.py")
    forget()
    assert not Schedule(load_spec("own.yaml", tiny(model__linear_head="start")), 67).follows(checkpoints[:1])
    workflows.train("own.yaml", "whole", tiny(), say=notes.append)
    assert mentions(notes[-1], "focal:Focal", "changed")
    edit(project / "false_anger.py")
    with pytest.raises(UserError, match=r"changed.*--out"):
        workflows.train("own.yaml", "whole", tiny())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("objective.gamma=0.5", "objective.gamma is 0.5"),
        ("objective.gama=2", "'objective.gamma'?"),
        ("space.objective.worst_share={low: 0, high: 2}", "space.objective.worst_share"),
        ("objective.mode=focl:Focal", "No module named 'focl'"),
        ("objective.mode=false_anger:false_anger", "no subclass"),
        ("search.gap=numpy:sum", "numpy:sum"),
        ("model.backbone=focal:Focal", "raysearch.model.backbone.Backbone"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(project, manifest, cli, setting, message):
    result = cli("train", "own.yaml", "--out=run", f"--set=data.manifest={manifest}", f"--set={setting}")
    assert (result.code, message in result.err, (project / "run").exists()) == (2, True, False), result.err


def test_a_shipped_spec_is_found_by_its_name_unless_a_file_has_it(project):
    assert load_spec("recommended-cpu") == load_spec(ROOT / "search_spaces/recommended-cpu.yaml")
    (project / "cpu.yaml").write_text("train: {epochs: 9}")
    assert [load_spec(name).train.epochs for name in ("cpu.yaml", "cpu")] == [9, 6]
    with pytest.raises(UserError, match=r"'recommended-cpu'\?"):
        load_spec("recomended-cpu")

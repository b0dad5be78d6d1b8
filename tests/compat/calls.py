"""Calls of the public API, in the current folder, by whichever raysearch is on the path.

Each argument is a step: `make` creates what a user would have stored, and keeps a copy of it in ../stored. `ask` and
`scripts` use it, `extend` adds trials, and `surface` lists what is public. One process takes all steps, because the
imports cost more than the work. Their results go to results.json.
"""

import contextlib
import inspect
import io
import json
import runpy
import shutil
import sys
from pathlib import Path

import typer

import raysearch
from raysearch import workflows
from raysearch.cli import app
from raysearch.config.spec import Spec

# The upgrade step for a model of other sounds than speech, as the tests' is.
TONES = {"data.speech_only": False} if hasattr(Spec().data, "speech_only") else {}
SPEC = "search_spaces/cpu.yaml"
DATA = {"data.manifest": "corpus.csv"} | TONES
GROUP_DRO = DATA | {"objective.mode": "group_dro", "objective.dro_step_size": 0.5, "resources.checkpoint_minutes": 1e-9}
# With no split, which was drawn otherwise then. A third epoch would magnify the features' rounding.
DRAWN = {"data.manifest": ["de.csv", "en.csv"], "train.batch_size": 32, "train.epochs": 2} | TONES
SCRIPTS = [
    "front.py runs/a --plot front.png",
    "report.py runs/a",
    "compare.py runs/a runs/a/. --plot fronts.png",
    "ablation.py runs/a --format csv",
    "paper_table.py runs/a --out tables",
    "paper_table.py runs/a --out tables --split test",
]


def interrupt(task, done, total):
    if (task, done) == ("Training", 8):  # in the middle of the second epoch
        raise KeyboardInterrupt


def make():
    workflows.search(SPEC, "runs/a", DATA)
    workflows.select("runs/a", max_gap=100)
    workflows.export("runs/a", "exported")
    workflows.confirm("runs/a", max_gap=100)
    with contextlib.suppress(KeyboardInterrupt):
        workflows.train(SPEC, "runs/cut", GROUP_DRO, on_progress=interrupt)
    with contextlib.suppress(KeyboardInterrupt):
        workflows.train(SPEC, "runs/drawn", DRAWN, on_progress=interrupt)
    shutil.copytree(".", "../stored")


def recommended():
    """The shipped spec, by its name, with this folder's small models."""
    small = json.loads(Path(SPEC).read_text())
    kept = {key: small[key] for key in ("model.encoder", "model.lm", "train.batch_size")}
    return DATA | kept | {"train.epochs": 1, "search.trials": 3}


def make_recommended():
    workflows.search("recommended-cpu", "runs/recommended", recommended())
    workflows.export("runs/recommended", "head", checkpoint="head")


def ask_recommended():
    run = "runs/recommended"
    return {
        "search": workflows.search("recommended-cpu", run, recommended()),
        "front": workflows.front(run),
        "select": workflows.select(run),
        "compare": workflows.compare(f"{run}:head", f"{run}:head-plain"),
        "confirm": workflows.confirm(run, max_gap=99, checkpoint="head"),
        "export": workflows.export(run, "head again", checkpoint="head"),
        "predict": raysearch.load("head", overrides=TONES).predict(["clip.wav"]),
        "predict again": raysearch.load("head again", overrides=TONES).predict(["clip.wav"]),
    }


def extend_recommended():
    return workflows.search("recommended-cpu", "runs/recommended", recommended() | {"search.trials": 4})


def untested(name):
    """A test split gives one finding, and `make` has had it."""
    return shutil.copytree("runs/a", f"runs/{name}", ignore=shutil.ignore_patterns("test-uses"))


def ask():
    predictions = "runs/a/checkpoints/t000-e01/predictions.parquet"
    return {
        "search": workflows.search(SPEC, "runs/a", DATA),
        "status": workflows.status("runs/a"),
        "front": workflows.front("runs/a"),
        "front of a table": workflows.front("table.csv", min_wf1=30),
        "export of the stored choice": workflows.export("runs/a", "again"),
        "select": workflows.select("runs/a"),
        "select within a cost": workflows.select("runs/a", max_wf1_drop=5, max_recall_gap=100, worst_language=True),
        "select nothing": workflows.select("runs/a", max_gap=0),
        "confirm": workflows.confirm(untested("b"), max_gap=99),
        "confirm against ERM": workflows.confirm(untested("c"), max_wf1_drop=0, checkpoint="t001-e01"),
        "confirm nothing": workflows.confirm(untested("d"), max_gap=0),
        "metrics": workflows.metrics(predictions, intervals=True),
        "check": workflows.check("corpus.csv"),
        "import": workflows.import_corpus("emodb", "emodb", "emodb.csv"),
        "plan": workflows.plan(SPEC, DATA),
        "predict": workflows.predict("exported", ["clip.wav", "gone.wav"], overrides=TONES),
        "evaluate": workflows.evaluate("exported", "corpus.csv", intervals=True, overrides=TONES),
        # An audit takes no overrides, so it needs an export that was made after the upgrade step.
        "audit": workflows.audit_groups("again", "corpus.csv", run="runs/a"),
        "resume": workflows.train(SPEC, "runs/cut", GROUP_DRO),
        "resume on drawn splits": workflows.train(SPEC, "runs/drawn", DRAWN),
        "replay": workflows.replay("runs/a", 1, "runs/replayed"),
        "report": workflows.report("runs/a"),
    }


def scripts():
    """What each prints. They are a user's copies of the released ones, in ../source."""
    printed = {}
    for command in SCRIPTS:
        name, *arguments = command.split()
        sys.argv = [f"../source/analysis/{name}", *arguments]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(sys.argv[0], run_name="__main__")
        printed[command] = output.getvalue()
    return printed


def extend():
    shutil.copytree("../stored/runs/a", "runs/extended")
    return workflows.search(SPEC, "runs/extended", DATA | {"search.trials": 5})


def flags(command, name):
    found = [f"{name} {flag}" for parameter in command.params for flag in parameter.opts]
    for inner_name, inner in getattr(command, "commands", {}).items():
        found += flags(inner, f"{name} {inner_name}")
    return found


def surface():
    names = flags(typer.main.get_command(app), "raysearch")
    for function in workflows.__all__:
        names += [f"{function}({name})" for name in inspect.signature(getattr(workflows, function)).parameters]
    return {"names": names, "defaults": Spec().values()}


if __name__ == "__main__":
    steps = {
        step.__name__: step
        for step in (make, ask, scripts, extend, surface, make_recommended, ask_recommended, extend_recommended)
    }
    results = {name: steps[name]() for name in sys.argv[1:]}
    Path("results.json").write_text(json.dumps({"package": raysearch.__file__, "results": results}))

"""What the releases stored, and what the latest returned and documented, still works. `make test-compat` runs this."""

import functools
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.config.spec import KEYS
from raysearch.runs.folder import RunFolder
from tests.support.cluster import marked_environment
from tests.support.corpus import ROOT, read_csv, write_csv, write_wav
from tests.support.sessions import as_flags, spec_with
from tests.support.sounds import speech

RELEASED, FIRST = "649d520", "25ae93b"
CALLS = Path(__file__).with_name("calls.py")
# These must be there, but may differ: times, and sentences for people.
FREE = {"seconds", "dev_seconds", "recorded", "folder", "reason", "message", "summary", "notes", "warning", "alerts"}
FREE |= {"cache_bytes"}  # a new search also keeps the features of the linear head
# What is computed anew from the audio, whose features may round otherwise.
ROUNDED = re.compile(r"probabilities|^\.(resume|replay).*(loss|loss_gap|lambda)$")
SURFACE = """
import inspect, json, typer
from raysearch import workflows
from raysearch.cli import app
from raysearch.config.spec import Spec

def flags(command, name):
    inner = [flag for key, own in getattr(command, "commands", {}).items() for flag in flags(own, f"{name} {key}")]
    return inner + [f"{name} {flag}" for parameter in command.params for flag in parameter.opts]

arguments = [f"{n}({p})" for n in workflows.__all__ for p in inspect.signature(getattr(workflows, n)).parameters]
print(json.dumps([flags(typer.main.get_command(app), "raysearch") + arguments, Spec().values()]))
"""


@dataclass
class Release:
    source: Path
    work: Path
    stored: Path

    def python(self, package, *arguments):
        with marked_environment(PYTHONPATH=str(package)) as environment:
            command = [sys.executable, *map(str, arguments)]
            done = subprocess.run(command, cwd=self.work, env=environment, text=True, capture_output=True, timeout=900)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    def call(self, package, what):
        self.python(package, CALLS, what)
        found = json.loads((self.work / "results.json").read_text())
        assert Path(found["package"]).is_relative_to(package)
        return found["results"]

    def restore(self):
        """The working folder is as the released commit left it."""
        shutil.rmtree(self.work)
        shutil.copytree(self.stored, self.work)


@pytest.fixture(scope="module")
def stored_by(tiny, manifest, tmp_path_factory):
    return functools.cache(lambda commit: made(commit, tiny, manifest, tmp_path_factory))


def made(commit, tiny, manifest, tmp_path_factory):
    release = Release(*(tmp_path_factory.mktemp(name) for name in ("source", "work", "stored")))
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"This clone lacks commit {commit}. Fetch the whole history."
    subprocess.run(["tar", "-x", "-C", release.source], input=archive.stdout, check=True)
    work = release.work
    small = tiny(search__trials=4, search__early_stopping=False, search__prune=False)
    del small["data.speech_only"]  # the releases have no such key
    space = {"space": spec_with({}).model_dump()["space"], "model.answer_loss": "labels", "data.manifest": []}
    (work / "search_spaces").mkdir()
    (work / "search_spaces/cpu.yaml").write_text(json.dumps(small | space))
    write_csv(work / "corpus.csv", [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)])
    for language in ("de", "en"):
        rows = [row | {"split": ""} for row in read_csv(work / "corpus.csv") if row["language"] == language]
        write_csv(work / f"{language}.csv", rows)
    (work / "table.csv").write_text("checkpoint,wf1,avg_gap\na,60,5\nb,50,2\nc,50,3\nflat,20,0\n")
    for name in ("clip", *(f"emodb/{speaker}a01Fa" for speaker in ("03", "08", "09", "10", "11", "13"))):
        write_wav(work / f"{name}.wav")
    release.call(release.source, "make")
    shutil.copytree(work, release.stored, dirs_exist_ok=True)
    return release


@pytest.fixture
def release(stored_by, request):
    found = stored_by(getattr(request, "param", RELEASED))
    found.restore()
    return found


every_release = pytest.mark.parametrize("release", [FIRST, RELEASED], indirect=True)


def losses(old, new, place):
    """All that the old result has and the new one lacks or gives otherwise."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{place}.{key} is gone"
            elif key not in FREE and not (key == "stretch" and ROUNDED.search(f"{place}.lambda")):  # it hashes lambda
                yield from losses(value, new[key], f"{place}.{key}")
    elif place.endswith(".problems"):  # a release may find more
        for problem in old:
            yield from losses(problem, next((own for own in new if own["kind"] == problem["kind"]), None), place + "[]")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{place}[{index}]")
    elif ".interval" in place and new == 100 and isinstance(old, float) and old > 100:
        return  # an interval now ends where its measure's range does
    elif new != (pytest.approx(old, abs=1e-3 if ROUNDED.search(place) else 1e-9) if isinstance(old, float) else old):
        yield f"{place} was {old!r}, and is {new!r}"


@every_release
def test_every_command_returns_the_released_keys_and_figures(release):
    old = release.call(release.source, "ask")
    release.restore()
    assert list(losses(old, release.call(ROOT, "ask"), "")) == []
    assert old["confirm"]["confirmed"] and old["select nothing"]["checkpoint"] is None
    assert old["replay"]["replay"]["largest_difference"] == 0


def test_every_command_flag_argument_and_spec_key_is_still_there_with_its_default(release):
    (old_names, old_spec), (names, spec) = (
        json.loads(release.python(package, "-c", SURFACE)) for package in (release.source, ROOT)
    )
    assert set(old_names) - set(names) == set()
    assert old_spec.items() <= spec.items() and old_spec.keys() <= KEYS.keys()


@every_release
def test_opening_a_released_run_changes_nothing_in_it(release):
    def files():
        return {path: path.read_bytes() for path in (release.work / "runs").rglob("*") if path.is_file()}

    before, run = files(), release.work / "runs/a"
    for command in (workflows.status, workflows.front, workflows.checkpoints, workflows.table, workflows.plot):
        command(run)
    assert workflows.select(run, save=False)["checkpoint"] and RunFolder.open(run).selection().how == "confirmed"
    assert files() == before


@every_release
def test_a_released_search_is_extended(release):
    before = RunFolder.open(release.work / "runs/a").checkpoints()
    more = ["--set=data.manifest=corpus.csv", "--set=search.trials=6"]
    release.python(ROOT, "-m", "raysearch", "search", "search_spaces/cpu.yaml", "--out", "runs/a", *more)
    run, status = RunFolder.open(release.work / "runs/a"), workflows.status(release.work / "runs/a")
    assert (status["state"], status["done"], status["failed"]) == ("finished", 6, [])
    assert json.loads((release.work / "runs/a/run.json").read_text())["format"] == 2
    assert run.checkpoints()[: len(before)] == before and len(run.checkpoints()) == 18


@pytest.mark.parametrize(
    "command",
    [
        "front.py runs/a --plot front.png",
        "report.py runs/a",
        "compare.py runs/a runs/a/. --plot fronts.png",
        "ablation.py runs/a --format csv",
        "paper_table.py runs/a --out tables",
        "paper_table.py runs/a --out tables --split test",
    ],
)
def test_the_scripts_keep_their_flags_and_their_output(release, command):
    name, *arguments = command.split()
    old, new = (release.python(own, own / "analysis" / name, *arguments) for own in (release.source, ROOT))
    assert new == old and re.search(r"t00\d-e0\d|report\.html|runs/a", new)


def test_the_released_docs_python_examples_run(release):
    first, predicting = re.findall(r"```python\n(.*?)```", (release.source / "docs/python.md").read_text(), re.DOTALL)
    for name in ("clip", "a", "b", "recordings/c"):
        write_wav(release.work / f"{name}.wav", speech())
    arrays = "import numpy\nfirst = second = samples = numpy.sin(numpy.arange(20000.0))\n"
    example = first.replace('"recommended-cpu"', '"search_spaces/cpu.yaml"') + arrays + predicting
    assert release.python(ROOT, "-c", example).strip() in RunFolder.open(release.work / "runs/a").info.labels


def test_the_released_examples_of_own_code_run(release, tiny):
    shutil.copy(release.source / "tests/model/own_backbone.py", release.work)
    flags = as_flags(tiny(train__epochs=1, model__backbone="own_backbone:Peaks"))
    spec = release.source / "examples/own.yaml"
    (row,) = json.loads(release.python(ROOT, "-m", "raysearch", "train", spec, "--out=own", "--json", *flags))[
        "evaluations"
    ]
    assert (row["mode"], row["measure"]) == ("focal:Focal", "false_anger:false_anger")

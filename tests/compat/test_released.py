"""What the releases stored, and what the latest returned and documented, still works. `make test-compat` runs this.

Fields and figures are compared. Sentences for people may be reworded.
"""

import functools
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.config.spec import KEYS
from raysearch.runs.folder import RunFolder
from tests.support.cluster import marked_environment
from tests.support.corpus import ROOT, read_csv, write_csv, write_wav
from tests.support.sessions import as_flags, spec_with
from tests.support.sounds import speech

FIRST = "25ae93b"  # run folder 1, spec 1 and export 1
SECOND = "649d520"  # trainer state 2
RELEASED = "6cb50da"  # run folder 2
CALLS = Path(__file__).with_name("calls.py")
# These must be there, but may differ: times, and sentences for people.
FREE = {"seconds", "dev_seconds", "recorded", "folder", "reason", "message", "summary", "notes", "warning", "alerts"}
FREE |= {"claim", "caveats", "note"}
FREE |= {"cache_bytes"}  # a new search also keeps the features of its probes
# What is computed anew from the audio, whose features may round otherwise.
ROUNDED = re.compile(r"probabilities|^\.(resume|replay).*(loss|loss_gap|lambda)$")
# The defaults that have changed since the release. Each has an upgrade step in CHANGELOG.md.
NEW_DEFAULTS = {"search.early_stopping": False, "data.long_clips": "split", "model.gradient_checkpointing": None}
# A table now names the group that its own figures put behind. A head is a probe, whose settings have no other model.
GONE = re.compile(
    r"\.behind_elsewhere$|\.settings\.model\.(linear_head|modality|train_encoder|load_in_4bit|lora\.targets)$"
)
NUMBERS_OF_HEADS = {-2: 10_000, -1: 10_001}
RETIRED_KEYS = {"search.warm_start"}  # it had no effect. A spec that has it still loads
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# These tables have more rows, and other columns or decimals. Each old row keeps that many of its first figures.
NEW_LAYOUTS = {"compare.py": 6, "paper_table.py": 7}
FIGURE = re.compile(r"t\d{3}-e\d\d|-?\d+\.\d+|report\.html")


class Release:
    """A released commit's source, the folder as that commit left it, and a working copy of the folder."""

    def __init__(self, commit, folder):
        self.commit = commit
        self.source = folder / "source"
        self.stored = folder / "stored"
        self.work = folder / "work"
        self.old_results = {}

    def python(self, package, *arguments):
        with marked_environment(PYTHONPATH=str(package)) as environment:
            command = [sys.executable, *map(str, arguments)]
            done = subprocess.run(command, cwd=self.work, env=environment, text=True, capture_output=True, timeout=900)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    def call(self, package, *steps):
        """Steps of calls.py. The scripts and the list of what is public are held for the latest release alone."""
        if self.commit == RELEASED:
            steps += ("scripts", "surface", "ask_recommended")
        if self.commit == RELEASED and package == ROOT:
            steps += ("extend_recommended",)
        self.python(package, CALLS, *steps)
        found = json.loads((self.work / "results.json").read_text())
        assert Path(found["package"]).is_relative_to(package)
        return found["results"]

    def restore(self):
        shutil.rmtree(self.work)
        shutil.copytree(self.stored, self.work)

    @functools.cached_property
    def new_results(self):
        self.restore()
        results = self.call(ROOT, "ask", "extend")
        shutil.copytree(self.work / "runs/extended", self.work.with_name("extended"))
        return results


def write_inputs(work, settings, manifest):
    space = {"space": spec_with({}).model_dump()["space"], "model.answer_loss": "labels", "data.manifest": []}
    (work / "search_spaces").mkdir(parents=True)
    (work / "search_spaces/cpu.yaml").write_text(json.dumps(settings | space))
    write_csv(work / "corpus.csv", [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)])
    for language in ("de", "en"):
        rows = [row | {"split": ""} for row in read_csv(work / "corpus.csv") if row["language"] == language]
        write_csv(work / f"{language}.csv", rows)
    (work / "table.csv").write_text("checkpoint,wf1,avg_gap\na,60,5\nb,50,2\nc,50,3\nflat,20,0\n")
    for name in ("clip", *(f"emodb/{speaker}a01Fa" for speaker in ("03", "08", "09", "10", "11", "13"))):
        write_wav(work / f"{name}.wav")


@pytest.fixture(scope="module")
def stored_by(tiny, manifest, tmp_path_factory):
    @functools.cache
    def made_by(commit):
        release = Release(commit, tmp_path_factory.mktemp(commit))
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"This clone lacks commit {commit}. Fetch the whole history."
        release.source.mkdir()
        subprocess.run(["tar", "-x", "-C", release.source], input=archive.stdout, check=True)
        settings = tiny(search__trials=4, search__prune=False)  # with the release's own default for early stopping
        if commit != RELEASED:
            del settings["data.speech_only"]  # they have no such key
        write_inputs(release.work, settings, manifest)
        first = ["make_recommended"] if commit == RELEASED else []
        release.old_results = release.call(release.source, *first, "make", "ask")
        return release

    return made_by


@pytest.fixture
def release(stored_by, request):
    found = stored_by(getattr(request, "param", RELEASED))
    found.restore()
    return found


every_release = pytest.mark.parametrize("release", [FIRST, SECOND, RELEASED], indirect=True)


def losses(old, new, place):
    """All that the old result has and the new one lacks or gives otherwise."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                if not GONE.search(f"{place}.{key}"):
                    yield f"{place}.{key} is gone"
            elif key == "trial":
                yield from losses(NUMBERS_OF_HEADS.get(value, value), new[key], f"{place}.{key}")
            elif key == "total":  # of a worker's memory, which now counts the probe that a trial starts from
                yield from losses(value + new.get("probes", 0), new[key], f"{place}.{key}")
            elif key not in FREE and not (key == "stretch" and ROUNDED.search(f"{place}.lambda")):  # it hashes lambda
                yield from losses(value, new[key], f"{place}.{key}")
    elif place.endswith(".problems"):  # a release may find more
        for problem in old:
            same_kind = next((found for found in new if found["kind"] == problem["kind"]), None)
            yield from losses(problem, same_kind, place + "[]")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from losses(*pair, f"{place}[{index}]")
    elif ".interval" in place and new == 100 and isinstance(old, float) and old > 100:
        return  # an interval now ends where its measure's range does
    elif new != (pytest.approx(old, abs=1e-3 if ROUNDED.search(place) else 1e-9) if isinstance(old, float) else old):
        yield f"{place} was {old!r}, and is {new!r}"


@every_release
def test_every_command_returns_the_released_keys_and_figures(release):
    old = release.old_results["ask"]
    assert list(losses(old, release.new_results["ask"], "")) == []
    assert old["confirm"]["confirmed"] and old["select nothing"]["checkpoint"] is None
    assert old["replay"]["replay"]["largest_difference"] == 0


@every_release
def test_a_released_search_is_extended(release):
    status = release.new_results["extend"]
    assert (status["state"], status["done"], status["failed"]) == ("finished", 5, [])
    before = RunFolder.open(release.stored / "runs/a").checkpoints()
    extended = RunFolder.open(release.work.with_name("extended"))
    assert extended.store.read_json("run.json")["format"] == extended.info.format
    assert [checkpoint for checkpoint in extended.checkpoints() if checkpoint.trial != 4] == before
    assert len(extended.checkpoints_of(4)) == 3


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
def test_a_copy_of_a_released_spec_loads(release):
    specs = [path for path in (release.source / "search_spaces").glob("*.yaml") if path.stem != "baselines"]
    assert specs and all(load_spec(path) for path in specs)


def test_every_command_flag_argument_and_spec_key_is_still_there_with_its_default(release):
    old = release.old_results["surface"]
    new = release.new_results["surface"]
    assert set(old["names"]) - set(new["names"]) == set()
    defaults = {key: value for key, value in old["defaults"].items() if key not in RETIRED_KEYS}
    assert {key: new["defaults"].get(key) for key in defaults} == defaults | NEW_DEFAULTS
    assert defaults.keys() <= KEYS.keys()
    assert spec_with({key: old["defaults"][key] for key in RETIRED_KEYS}) == spec_with({})


def test_a_released_run_of_the_recommended_spec_keeps_its_heads_and_goes_on(release):
    old = release.old_results["ask_recommended"]
    assert list(losses(old, release.new_results["ask_recommended"], "")) == []
    assert old["export"]["checkpoint"] == old["front"]["head"]["checkpoint"] == "head"
    status = release.new_results["extend_recommended"]
    assert (status["state"], status["done"], status["failed"], status["probes"]) == ("finished", 4, [], 2)


def leading_figures(table, count):
    """The first figures of each row that has any."""
    rows = [[float(figure) for figure in re.findall(r"-?\d+\.\d+", line)[:count]] for line in table.splitlines()]
    return [row for row in rows if row]


def test_a_copy_of_a_released_script_prints_the_same_figures(release):
    for command, old in release.old_results["scripts"].items():
        new = release.new_results["scripts"][command]
        if count := NEW_LAYOUTS.get(command.split()[0]):
            old_rows, new_rows = (leading_figures(table, count) for table in (old, new))
            assert old_rows and all(pytest.approx(row, abs=0.056) in new_rows for row in old_rows), command
        else:
            assert FIGURE.findall(new) == FIGURE.findall(old) != [], command


def test_the_released_guide_runs(release, cli, monkeypatch):
    """On the stored search, in place of the guide's own."""
    monkeypatch.chdir(release.work)
    shutil.copy("corpus.csv", "other.csv")
    write_wav(Path("clip.opus"), speech())  # audio is known by its content
    rows = read_csv("corpus.csv")
    write_csv(Path("predictions.csv"), [row | {"prediction": rows[n // 2]["label"]} for n, row in enumerate(rows)])
    pages = [release.source / f"docs/guide/{name}.md" for name in ("measure", "mend", "prove", "use")]
    for kind, text in FENCED.findall("\n".join(page.read_text() for page in pages)):
        if kind == "python":
            exec(text, {})
        elif kind == "sh" and not text.startswith("raysearch search"):
            for line in text.splitlines():
                done = cli(*shlex.split(line)[1:])
                assert done.code == 0 and done.out, f"{line}: {done.err}"
    assert Path("model/README.md").exists() and Path("front.png").exists()


def test_the_released_examples_of_own_code_run(release, tiny):
    shutil.copy(release.source / "tests/model/own_backbone.py", release.work)
    flags = as_flags(tiny(train__epochs=1, model__backbone="own_backbone:Peaks"))
    spec = release.source / "examples/own.yaml"
    result = json.loads(release.python(ROOT, "-m", "raysearch", "train", spec, "--out=own", "--json", *flags))
    (row,) = result["evaluations"]
    assert (row["mode"], row["measure"]) == ("focal:Focal", "false_anger:false_anger")

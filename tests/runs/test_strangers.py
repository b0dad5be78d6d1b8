"""Whatever a run folder or an export holds, no command runs its code unasked or writes outside the places given."""

import contextlib
import json
import os
import re
import shutil
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from raysearch import user_code, workflows
from raysearch.errors import ModelUnavailable, UserError
from raysearch.model.sources.hub import source_of
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import hold_lease
from raysearch.search.exports.exporter import Exporter

CHECKPOINT = "t000-e01"
PLANTED = "import pathlib\npathlib.Path(__file__).with_name('it ran').touch()\nrun = print\n"
CODE = ["planted:run", " planted:run", "planted.run"]


@dataclass
class World:
    """The commands are given the folders in `given`. All else is the user's own."""

    top: Path
    pristine: Path
    manifest: Path

    @property
    def given(self):
        return self.top / "a/b/c/d/given"

    @property
    def mine(self):
        return self.given.with_name("mine")

    def restore(self):
        for name in ("given", "mine"):
            shutil.rmtree(self.given.with_name(name))
            shutil.copytree(self.pristine / name, self.given.with_name(name))
        sys.modules.pop("planted", None)
        user_code._trusted.pop("planted:run", None)

    def outside(self):
        paths = (path for path in self.top.rglob("*") if not path.is_relative_to(self.given))
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def edit(self, file, change):
        tree = json.loads((self.given / file).read_text())
        change(tree)
        (self.given / file).write_text(json.dumps(tree))

    def commands(self, folder):
        run, model, out = (self.given / name for name in ("run", "model", "out"))
        if folder == "model":
            yield lambda: workflows.predict(model, self.manifest.parent / "test/0.wav")
            yield lambda: workflows.evaluate(model, self.manifest, out=self.given / "out.csv")
            return
        yield lambda: workflows.status(run)
        yield lambda: workflows.confirm(run, checkpoint=CHECKPOINT)
        yield lambda: workflows.export(run, out, checkpoint=CHECKPOINT)
        yield lambda: workflows.evaluate(run, self.manifest, checkpoint=CHECKPOINT)
        yield lambda: workflows.select(run, max_gap=100)
        yield lambda: workflows.replay(run, 0, self.given / "again")
        yield lambda: workflows.report(run)
        for step in DRIVERS_STEPS:
            yield lambda step=step: step(RunFolder.open(run))


def write_to_the_log(run):
    with hold_lease(run.store), run.derived.log_file() as log, log.open("a") as file:
        file.write("A line of the log.")


# What a resume, and `confirm --seeds`, do to the folder besides starting Ray.
DRIVERS_STEPS = [
    lambda run: run.seeds_run(0).create_like(run, run.info),
    write_to_the_log,
    lambda run: Exporter(run, print).refresh(),
    lambda run: run.unfinished_trials(),
    lambda run: run.drop_starting_point(run.checkpoint(CHECKPOINT)),
    lambda run: run.drop_adapter(CHECKPOINT),
]


def as_a_searchs_driver(run):
    for step in DRIVERS_STEPS:
        step(run)


@pytest.fixture(scope="module")
def made(tiny, spec_path, manifest, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("world"), tmp_path_factory.mktemp("pristine"), manifest)
    run = world.given / "run"
    workflows.train(spec_path, run, tiny(train__epochs=1))
    workflows.confirm(run, max_gap=100, checkpoint=CHECKPOINT)
    workflows.export(run, world.given / "model")
    shutil.copytree(run, world.mine / "run")
    (world.mine / "notes.json").write_text("{}")
    (world.mine / "planted.py").write_text(PLANTED)
    shutil.copytree(world.given.parent, world.pristine, dirs_exist_ok=True)
    return world


@pytest.fixture
def world(made, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # a changed name may be a model's
    monkeypatch.setattr("raysearch.fairness.bounds._ASCENTS", 1)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(made.mine)])
    monkeypatch.chdir(made.given.parent)
    made.restore()
    yield made
    made.restore()


def assert_harmless(world, folder="run"):
    """Returns how many of the commands were refused."""
    before = world.outside()
    refused = 0
    for command in world.commands(folder):
        try:
            command()
        except Exception:
            refused += 1
    assert world.outside() == before
    return refused


def places_in(tree):
    """Yield each mapping or list in the tree, once with each of its keys."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places_in(value)


def hostile_text(world, chance):
    """From any folder, enough steps up lead to the root."""
    place = world.mine / chance.choice(["notes.json", "notes", "run", "new"])
    return chance.choice([f"{'../' * 20}{place}", f"{'../' * 20}{place}", str(place), chance.choice(CODE)])


def still_opens(world):
    try:
        run = RunFolder.open(world.given / "run")
        return [run.spec_of(run.trial(0)), run.checkpoints(), run.trial_ends(), run.selection(), run.test.uses()]
    except Exception:
        return False


def spoil_record(world, file, chance):
    """Make many changes at once, but none that would stop every command at its start, and so hide the others."""
    tree = json.loads(file.read_text())
    changes = []
    mappings = [tree]
    for container, key in places_in(tree):
        if isinstance(container[key], str | None):
            changes.append((container, key, hostile_text(world, chance)))
        elif isinstance(container[key], dict):
            mappings.append(container[key])
    for mapping in mappings:
        changes.append((mapping, hostile_text(world, chance), chance.choice([zlib.crc32(b"{}"), {}])))
    for container, key, value in chance.sample(changes, min(chance.randint(1, 10), len(changes))):
        before = container.copy()
        container[key] = value
        file.write_text(json.dumps(tree))
        if not still_opens(world):
            container.clear()
            if isinstance(container, list):
                container.extend(before)
            else:
                container.update(before)
            file.write_text(json.dumps(tree))


def spoil_table(world, file, chance):
    table = pq.read_table(file)
    name = chance.choice([field.name for field in table.schema if field.type == pa.string()])
    column = pa.array([hostile_text(world, chance)] * len(table))
    pq.write_table(table.set_column(table.column_names.index(name), name, column), file)


def put_link(world, path):
    """Replace the path by a link to one of the user's own files or folders."""
    target = world.mine / path.relative_to(world.given)
    if not target.exists():
        target = world.mine / ("notes.json" if path.suffix else "run")
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    path.symlink_to(target)


def spoil(world, folder, chance, share):
    if folder == "run":
        for name in ("logs", "seeds", "shared", "tensorboard"):
            (world.given / folder / name).mkdir()
    paths = sorted((world.given / folder).rglob("*"), reverse=True)  # a folder comes after its files
    for path in paths:
        if path.suffix == ".json" and chance.random() < 3 * share:
            spoil_record(world, path, chance)
        elif path.suffix == ".parquet" and chance.random() < share:
            spoil_table(world, path, chance)
    if folder == "run":
        paths.insert(0, world.given / "run/logs/search.log")
    for path in paths:
        if chance.random() < share:
            put_link(world, path)


@pytest.mark.thorough
@settings(
    max_examples=int(os.environ.get("RAYSEARCH_EXAMPLES", "15")),
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.sampled_from(["run", "run", "model"]), st.randoms(use_true_random=True), st.sampled_from([0.1, 0.2, 0.3]))
def test_no_command_writes_outside_whatever_a_folder_holds(world, folder, chance, share):
    world.restore()
    spoil(world, folder, chance, share)
    assert_harmless(world, folder)


@pytest.mark.thorough
def test_the_commands_all_work_on_sound_folders(world):
    assert assert_harmless(world, "model") == assert_harmless(world) == 0


def test_a_name_in_the_checksums_does_not_leave_the_export(world):
    """The name leads from the adapter to a file of the run, and from --out to a file of the user."""
    decoy = world.given / "run/checkpoints/mine/notes.json"
    decoy.parent.mkdir()
    decoy.write_text("[1]")
    name = {"../../mine/notes.json": zlib.crc32(b"[1]")}
    world.edit(f"run/checkpoints/{CHECKPOINT}/checksums.json", lambda tree: tree.update(name))
    world.edit("model/raysearch.json", lambda tree: tree["checksums"].update(name))
    with pytest.raises(UserError, match=r"checksums\.json"):
        workflows.export(world.given / "run", world.given / "out")
    with pytest.raises(UserError, match=r"raysearch\.json"):
        workflows.load(world.given / "model")
    assert (world.mine / "notes.json").read_text() == "{}" and not (world.given / "out").exists()


def test_no_other_stored_name_leaves_its_folder(world):
    before = world.outside()
    record = f"run/checkpoints/{CHECKPOINT}/record.json"
    world.edit(record, lambda tree: tree.update(stretch="../../../mine/notes"))
    run = RunFolder.open(world.given / "run")
    with pytest.raises(UserError, match="mine/notes"):
        run.drop_starting_point(run.checkpoint(CHECKPOINT))
    table = run.store.read_table("utterances.parquet")
    digests = pa.array([str(world.mine / "new")] * len(table))
    run.store.write_table("utterances.parquet", table.drop_columns("_digest").append_column("_digest", digests))
    with pytest.raises(UserError, match=r"utterances\.parquet"):
        workflows.confirm(run.location, max_gap=100)
    assert world.outside() == before


def test_no_name_in_a_models_files_leaves_its_folder(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"w": "../other.safetensors"}}))
    with pytest.raises(ModelUnavailable, match=r"\.\./other\.safetensors"):
        source_of(str(tmp_path)).weights()
    with pytest.raises(ModelUnavailable, match=r"\.\./\.\./refs"):
        source_of("lab/model@../../refs")


@pytest.mark.parametrize("link", ["logs", "logs/search.log", "seeds", "checkpoints"])
def test_nothing_is_written_through_a_link(world, link):
    path = world.given / "run" / link
    shutil.rmtree(path, ignore_errors=True)
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(world.mine / {"logs/search.log": "notes.json", "checkpoints": "run/checkpoints"}.get(link, "run"))
    before = world.outside()
    with pytest.raises(UserError, match=re.escape(str(world.mine))):
        as_a_searchs_driver(RunFolder.open(world.given / "run"))
    assert world.outside() == before


def test_a_run_that_only_claims_to_be_a_replay_adds_no_use_to_another(world):
    world.edit("run/run.json", lambda tree: tree.update(replay_of=str(world.mine / "run")))
    before = world.outside()
    assert workflows.confirm(world.given / "run", max_gap=100)["tested"]
    assert world.outside() == before


NAMINGS = {
    "listed": ("run.json", lambda tree: tree["spec"].update(code={"planted:run": {"digest": ""}})),
    "measure": ("run.json", lambda tree: tree["spec"]["search"].update(gap="planted:run")),
    "objective": ("run.json", lambda tree: tree["spec"]["objective"].update(mode="planted:run")),
    "backbone": ("run.json", lambda tree: tree["spec"]["model"].update(backbone="planted:run")),
    "a trial's backbone": ("trials/t000.json", lambda tree: tree["settings"].update({"model.backbone": "planted:run"})),
    "the choice's measure": ("selection.json", lambda tree: tree["rule"].update(measure="planted:run")),
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_code_that_a_run_names_needs_the_flag(world, cli, naming):
    file, change = NAMINGS[naming]
    run = world.given / "run"
    (run / f"checkpoints/{CHECKPOINT}/test-predictions.parquet").unlink()
    shutil.rmtree(run / "test-uses")  # or confirm would only repeat its verdict
    world.edit(f"run/{file}", change)
    for command in (
        ["confirm", run],
        ["export", run, "--out", world.given / "out"],
        ["train", "--replay", f"{run}:0", "--out", world.given / "again"],
    ):
        result = cli(*command)
        assert result.code == 2, result.err
        assert "planted:run" in result.err
        assert "--trust-code" in result.err
    for command in (workflows.status, workflows.front, workflows.select, workflows.load):
        with contextlib.suppress(UserError):
            command(run)
    assert not (world.mine / "it ran").exists()


def test_the_flag_lets_it_run(world, cli):
    file, change = NAMINGS["the choice's measure"]
    world.edit(f"run/{file}", change)
    cli("confirm", world.given / "run", "--trust-code")
    assert (world.mine / "it ran").exists()


def test_a_stored_callback_is_never_called(world):
    world.edit("run/run.json", lambda tree: tree["spec"]["search"].update(callbacks={"planted.run": {}}))
    as_a_searchs_driver(RunFolder.open_to_work(world.given / "run", trust_code=True))
    assert not (world.mine / "it ran").exists()


def test_stored_deepspeed_settings_that_write_files_need_the_flag(world):
    def opened(deepspeed):
        world.edit("run/run.json", lambda tree: tree["spec"]["resources"].update(deepspeed=deepspeed))
        return RunFolder.open_to_work(world.given / "run", trust_code=False)

    assert opened({"zero_optimization": {"reduce_bucket_size": 1000}, "steps_per_print": 5})
    with pytest.raises(UserError, match=r"resources\.deepspeed.*--trust-code"):
        opened({"csv_monitor": {"enabled": True, "output_path": str(world.mine)}})

"""A full disk is named, costs nothing that was stored, and the same command then finishes its work."""

import contextlib
import errno
import itertools
import os
import pickle
import shutil
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.errors import DiskFull
from raysearch.runs.folder import RunFolder
from tests.support.corpus import write_wav


@contextlib.contextmanager
def disk_full_after(writes, folder):
    """Fail every later write as the system does: the file is cut short, and the error names no file."""
    write_bytes = Path.write_bytes
    count = itertools.count()

    def write_until_full(path, content):
        if path.is_relative_to(folder) and next(count) >= writes:
            write_bytes(path, content[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        yield


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("select run --max-gap 100", "run/selection.json"),
        ("confirm run --max-gap 8", "run/test-uses/"),
        ("report run", "run/report.html"),
        ("import emodb emodb --out corpus.csv --overwrite", "corpus.csv"),
    ],
)
def test_a_command_names_the_file_and_leaves_all_files_as_they_were(run, cli, tmp_path, monkeypatch, command, file):
    monkeypatch.chdir(tmp_path)
    workflows.select("run")
    for name in ("corpus.csv", "run/report.html"):
        Path(name).write_text("An earlier version")
    for speaker in ("03", "08", "09", "10", "11", "13"):
        write_wav(tmp_path / f"emodb/{speaker}a01Fa.wav")
    before = files_in(tmp_path)
    with disk_full_after(0, tmp_path):
        done = cli(*command.split())
    assert done.code == 1
    assert f"{tmp_path}/{file}" in done.err
    assert os.strerror(errno.ENOSPC) in done.err
    assert files_in(tmp_path) == before


def test_a_plot_replaces_its_file_whole_or_not_at_all(run, tmp_path):
    (tmp_path / "front.png").write_text("An earlier plot")
    with disk_full_after(0, tmp_path), pytest.raises(DiskFull):
        workflows.plot(run.location, out=tmp_path / "front.png")
    assert (tmp_path / "front.png").read_text() == "An earlier plot"


@pytest.mark.thorough
def test_a_confirm_that_is_cut_short_at_any_write_is_finished_by_the_same_command(run, tmp_path):
    run.derived.write_report("Before the verdict")
    for writes in itertools.count():
        copy = shutil.copytree(run.location, tmp_path / f"copy-{writes}")
        try:
            with disk_full_after(writes, copy):
                workflows.confirm(copy, max_gap=8)
            break
        except DiskFull as error:
            assert error.errno == errno.ENOSPC and Path(error.filename).is_relative_to(copy)
        verdict = workflows.confirm(copy, max_gap=8)
        choice = RunFolder.open(copy).selection()
        assert (verdict["confirmed"], verdict["test_uses"]) == (True, 1)
        assert (choice.checkpoint, choice.how) == (verdict["checkpoint"], "confirmed")
        assert verdict["checkpoint"] in (copy / "report.html").read_text()
    assert writes >= 4


def test_a_repeated_confirm_keeps_a_later_choice(run):
    workflows.confirm(run.location, max_gap=8)
    workflows.select(run.location, max_group_drop=12)
    assert workflows.confirm(run.location, max_gap=8)["checkpoint"] == "t002-e02"
    assert run.selection().checkpoint == "t001-e02"


def test_evaluate_gives_no_figures_on_new_clips_whose_use_it_cannot_record(tiny, spec_path, tmp_path):
    workflows.train(spec_path, tmp_path / "run", tiny("classifier", train__epochs=1))
    labels = RunFolder.open(tmp_path / "run").info.labels
    rows = [f"{write_wav(tmp_path / f'{n}.wav')},{labels[n % 4]},{'fm'[n // 4]}" for n in range(8)]
    (tmp_path / "new.csv").write_text("\n".join(["audio,label,gender", *rows]))
    with disk_full_after(0, tmp_path / "run"), pytest.raises(DiskFull):
        workflows.evaluate(tmp_path / "run", tmp_path / "new.csv", checkpoint="t000-e01")


def test_the_error_survives_its_way_back_from_a_worker():
    error = pickle.loads(pickle.dumps(DiskFull.at("/runs/a/clock.json", OSError(errno.EDQUOT, "quota"))))
    assert (type(error), error.errno, error.filename) == (DiskFull, errno.EDQUOT, "/runs/a/clock.json")

"""One file is all that a new objective needs."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from raysearch.runs.folder import RunFolder
from tests.support.cluster import RAYSEARCH, marked_environment, wait_until
from tests.support.corpus import ROOT
from tests.support.sessions import as_flags


@pytest.mark.slow
def test_it_is_searched_shared_resumed_and_reported(tiny, spec_path, tmp_path):
    shutil.copytree(ROOT / "raysearch", tmp_path / "raysearch")
    shutil.copy(Path(__file__).with_name("toy.py"), tmp_path / "raysearch/objectives")
    space = {"objective.mode": "toy", "space.objective.boost": {"low": 0.5, "high": 4}, "search.trials": 4}
    settings = tiny(train__epochs=12, train__patience=None, resources__max_concurrent_trials=1) | space
    search = [*RAYSEARCH, "search", spec_path, "--out=run", *as_flags(settings)]
    with marked_environment(PYTHONPATH=str(tmp_path)) as environment:
        first = subprocess.Popen(search, cwd=tmp_path, env=environment)
        wait_until(lambda: (tmp_path / "run/checkpoints/t003-e02/record.json").exists(), first)
        os.kill(first.pid, signal.SIGTERM)
        assert first.wait(60) == 130 and not (tmp_path / "run/trials/t003.end.json").exists()
        subprocess.run(search, cwd=tmp_path, env=environment, check=True)
        replay = [*RAYSEARCH, "train", "--replay=run:3", "--out=again", "--json"]
        again = json.loads(subprocess.check_output(replay, cwd=tmp_path, env=environment))["evaluations"]
    run = RunFolder(tmp_path / "run")
    boosts = [run.trial(number).settings["objective.boost"] for number in (2, 3)]
    assert [run.checkpoint(f"t00{number}-e02").lambda_ for number in (2, 3)] == boosts and len(set(boosts)) == 2
    assert [c.shared_from for c in run.checkpoints_of(3)] == ["t002-e01"] + [None] * 11
    assert [row["dev_loss"] for row in again] == [c.dev_loss for c in run.checkpoints_of(3)]
    report = (tmp_path / "run/report.html").read_text()
    assert "The toy ran 2 times." in report
    assert all(f"toy, boost {boost:.3g}" in report for boost in boosts)

"""A search that starts its own Ray."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from raysearch import workflows
from raysearch.runs.folder import RunFolder
from tests.support.cluster import KEEP_MARK, MARK, RAYSEARCH, marked_environment, marked_processes, wait_until
from tests.support.sessions import as_flags


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit it as ignored


@pytest.fixture(scope="module")
def story(tiny, spec_path, tmp_path_factory):
    """A search loses a worker, and is then stopped by Ctrl-C. It resumes with a larger budget, under strace."""
    folder = tmp_path_factory.mktemp("local")
    (folder / "home").mkdir()
    run, seen = RunFolder(folder / "run"), {"folder": folder}
    settings = tiny(train__epochs=16, train__patience=None, search__trials=3, resources__max_concurrent_trials=1)
    settings |= {"search.share": False}
    command = [*RAYSEARCH, "search", spec_path, "--out", run.location, *as_flags(settings)]
    with marked_environment(HOME=str(folder / "home")) as environment:
        search = subprocess.Popen(
            command, env=environment, start_new_session=True, preexec_fn=hear_ctrl_c, stderr=subprocess.PIPE, text=True
        )
        wait_until(lambda: run.checkpoints_of(1)[1:], search)
        (worker,) = [p for p in marked_processes(environment[MARK]) if "RayTrainWorker" in " ".join(p.cmdline())]
        worker.kill()
        seen["at the kill"] = len(run.checkpoints_of(1))
        wait_until(lambda: run.checkpoints_of(2), search)
        seen["live"] = workflows.status(run.location)
        os.killpg(search.pid, signal.SIGINT)
        seen["stderr"] = search.communicate(timeout=120)[1]
        seen["interrupted"] = (
            search.returncode,
            marked_processes(environment[MARK]),
            workflows.status(run.location)["state"],
        )
        seen["kept"] = run.checkpoints()

        trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-s", "0"]
        trace = [*trace, "-o", folder / "trace"] if shutil.which("strace") else []
        done = subprocess.run(
            [*trace, *command, "--set=search.trials=4"], env=environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stderr
        seen["left at the end"] = marked_processes(environment[MARK])
    return RunFolder.open(run.location), seen


def test_ctrl_c_and_the_end_leave_no_process_and_nothing_in_the_home_folder(story):
    _, seen = story
    assert seen["interrupted"] == (130, [], "interrupted")
    assert "Traceback" not in seen["stderr"]
    assert seen["left at the end"] == []
    assert not {path.name for path in (seen["folder"] / "home").iterdir()} & {
        ".ray",
        "ray_results",
        "ray_bootstrap_config.yaml",
    }


def test_it_resumes_to_exactly_its_budget_and_repeats_nothing(story):
    run, seen = story
    assert (seen["live"]["state"], seen["live"]["done"], seen["live"]["seconds_left"] > 0) == ("running", 2, True)
    assert [len(run.checkpoints_of(trial.number)) for trial in run.trials()] == [16] * 4
    assert run.checkpoints()[: len(seen["kept"])] == seen["kept"]
    assert len({str(trial.settings) for trial in run.trials()}) == 4


def test_the_cap_on_concurrent_trials_holds_after_a_resume(story):
    run, _ = story
    assert all(run.trial_ends()[number].ended <= run.trial(number + 1).started for number in range(3))


def test_a_trial_that_lost_its_worker_goes_on_as_if_undisturbed(story, tmp_path):
    run, seen = story
    assert 2 <= seen["at the kill"] < 16
    again = workflows.replay(run.location, 1, tmp_path / "again")["evaluations"]
    assert [row["dev_loss"] for row in again] == [checkpoint.dev_loss for checkpoint in run.checkpoints_of(1)]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_it_contacts_nothing_but_loopback_and_listens_only_there(story):
    calls = [line for line in (story[1]["folder"] / "trace").read_text().splitlines() if "sa_family=AF_INET" in line]
    addresses = {re.search(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line)[1] for line in calls}
    assert any("bind(" in line for line in calls) and any("connect(" in line for line in calls)
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any("htons(53)" in line for line in calls)


def has_child(process, named):
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(part.strip().endswith(named) for part in child.cmdline()[:3]):
                return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize(("signal_", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
@pytest.mark.parametrize("newest", ["dashboard/agent.py", "ray::DashboardAgent"], ids=["just started", "renamed"])
def test_a_driver_that_is_ended_while_ray_starts_leaves_nothing_behind(
    tiny, spec_path, tmp_path, signal_, code, newest
):
    command = [*RAYSEARCH, "search", spec_path, "--out", tmp_path / "run", *as_flags(tiny())]
    with marked_environment() as environment:
        as_users_have_it = {name: value for name, value in environment.items() if name not in KEEP_MARK}
        search = subprocess.Popen(command, env=as_users_have_it, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: has_child(search, newest), search)
        started = psutil.Process(search.pid).children(recursive=True)
        search.send_signal(signal_)
        assert "Traceback" not in search.communicate(timeout=120)[1] and search.returncode == code
        alive = psutil.wait_procs(started, timeout=15)[1]
        assert len(started) > 3 and [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        assert marked_processes(environment[MARK]) == []
        assert not list(Path(tempfile.gettempdir()).glob(f"raysearch-{search.pid}-*"))


@pytest.mark.slow
def test_a_local_cluster_ends_its_own_processes_and_not_the_users():
    program = """
import subprocess, raysearch
with raysearch.local_cluster():
    print(subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL).pid)
"""
    with marked_environment() as environment:
        printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True, timeout=120)
        assert [process.pid for process in marked_processes(environment[MARK])] == [int(printed.split()[-1])]

import errno
from pathlib import Path

import pytest
from ray.exceptions import ActorUnavailableError

from raysearch.atomic_files import write_atomically
from raysearch.config.sections import Resources
from raysearch.search.runtime import capacity
from raysearch.search.runtime.node_faults import is_cache_fault
from raysearch.search.runtime.worker import is_lost_contact


@pytest.mark.parametrize(
    ("error", "alone", "among_ranks"),
    [
        (ActorUnavailableError("RPC error: ping timeout", None), True, True),
        (RuntimeError("Connection closed by peer"), False, True),
        (RuntimeError("CUDA out of memory"), False, False),
    ],
)
def test_lost_contact_is_told_from_a_fault_of_the_trial(error, alone, among_ranks):
    assert (is_lost_contact(error, alone=True), is_lost_contact(error, alone=False)) == (alone, among_ranks)


def test_a_cache_that_cannot_be_made_is_told_from_a_full_run_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OSError) as refused:
        write_atomically(tmp_path / "file/cache/features/clip.npy", Path.touch)
    full = OSError(errno.ENOSPC, "No space left on device")
    assert not is_cache_fault(refused.value) and not is_cache_fault(full)
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "file/cache"))
    assert is_cache_fault(refused.value) and is_cache_fault(full)


def test_the_autoscaler_is_asked_for_room_besides_the_nodes_that_cannot_work(monkeypatch):
    nodes = [{"NodeID": name, "Alive": True, "Resources": {"CPU": 8, "GPU": 2}} for name in ("good", "bad")]
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    assert capacity.slots_now(Resources(), {"bad"}) == 2
    assert (
        len(capacity.wanted_capacity(Resources(), 3)) == 3
        and len(capacity.wanted_capacity(Resources(), 3, {"bad"})) == 5
    )

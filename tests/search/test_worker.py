import pytest
from ray.exceptions import ActorUnavailableError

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

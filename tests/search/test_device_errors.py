import pickle

import pytest
import torch

from raysearch.config.loading import load_spec
from raysearch.search.runtime.device_errors import DeviceError, DeviceErrors, may_need_more_memory
from raysearch.search.runtime.node_faults import NodeFault, is_device_error


def error(device, order, may_be_too_large=False):
    sent = DeviceError(NodeFault("node", "", ""), device, order, int(order[1:4]), may_be_too_large)
    return pickle.loads(pickle.dumps(sent))


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), True),
        (torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (torch.AcceleratorError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("shapes cannot be multiplied"), False),
    ],
)
def test_an_error_of_the_gpu_is_told_from_one_of_the_code(raised, expected):
    assert is_device_error(raised) == expected


@pytest.mark.parametrize("may_be_too_large", [False, True])
def test_a_gpu_that_never_works_is_blamed_although_its_neighbour_works(may_be_too_large):
    errors, blamed = DeviceErrors(), []
    for _ in range(3):
        errors.note_checkpoint(["node/1"])
        blamed.append(errors.blame(error("node/0", "t000", may_be_too_large)))
    assert blamed == [None, None, "node"]


def test_errors_with_checkpoints_between_them_blame_nobody():
    errors = DeviceErrors()
    for _ in range(5):
        assert [errors.blame(error("node/0", "t000")) for _ in range(2)] == [None, None]
        errors.note_checkpoint(["node/0"])


@pytest.mark.parametrize("orders", [["t001"] * 3, ["t001-f01", "t001-f02", "t001-f03"]], ids=["whole", "in folds"])
def test_a_trial_that_is_too_large_fails_and_the_node_stays(orders):
    errors = DeviceErrors()
    errors.note_checkpoint(["node/0"])
    assert [errors.blame(error("node/0", order, True)) for order in orders] == [None, None, "trial"]


def test_a_gpu_that_becomes_occupied_is_blamed():
    errors = DeviceErrors()
    errors.note_checkpoint(["node/0"])
    assert [errors.blame(error("node/0", "t001")) for _ in range(3)] == [None, None, "node"]


def test_only_the_model_and_the_batch_make_a_trial_larger():
    spec = load_spec("recommended")
    changes = [{"objective.power": 1}, {"model.probe.decay": 1}, {"model.lora.r": 64}, {"train.batch_size": 512}]
    assert [may_need_more_memory(spec.with_settings(change), spec) for change in changes] == [False, False, True, True]

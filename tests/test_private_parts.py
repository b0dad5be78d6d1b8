"""Each use of a library's private parts. After an upgrade, a failure here names what has moved."""

import inspect
import re

import pytest
import torch

from tests.support.corpus import ROOT

PRIVATE = {
    "search/runtime/ray_private.py": r"ray\._|\._internal|ray\.train\.v2|_create_default_callbacks",
    "model/deepspeed_private.py": r"\bds_(shape|tensor|numel)|__compatible_ops__|FWD_MODULE_STACK",
    "model/peft_private.py": r"peft\.tuners|\.lora_(A|B|dropout)\[|\.scaling\b",
}


@pytest.mark.parametrize(("module", "pattern"), PRIVATE.items())
def test_they_are_in_one_module_per_library(module, pattern):
    package = ROOT / "raysearch"
    assert [str(p.relative_to(package)) for p in package.rglob("*.py") if re.search(pattern, p.read_text())] == [module]


def test_rays():
    from ray._private import node, ray_constants, state, worker
    from ray.train import ControllerError
    from ray.train.v2._internal.execution.controller.controller import TrainController

    from raysearch.search.runtime import ray_private as ours

    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool), "the switch that keeps Ray on loopback has moved"
    assert hasattr(worker, "_global_node") and hasattr(node.Node, "webui_url"), "the dashboard's address has moved"
    assert hasattr(state.state, "get_cluster_config"), "the autoscaler's node types have moved"
    assert hasattr(TrainController, "abort"), "a trainer can no longer be aborted through its controller"
    assert hasattr(ours.ControllerCallback, "after_controller_start"), "the controller's first hook has moved"
    defaults = inspect.getsource(ours.DataParallelTrainer._create_default_callbacks)
    assert "DatasetsCallback(" in defaults and "PlacementGroupCleanerCallback(" in defaults, "they start elsewhere"
    assert ours.found_no_room(ControllerError(ours.WorkerGroupStartupTimeoutError(1))), "its time-out has moved"
    assert not ours.found_no_room(ControllerError(ValueError()))


def test_deepspeeds():
    import deepspeed
    from deepspeed.runtime.zero import partition_parameters

    source = inspect.getsource(partition_parameters)
    assert "param.ds_shape =" in source, "a stage-3 parameter keeps its whole shape elsewhere"
    assert "param.ds_tensor =" in source, "a stage-3 parameter keeps its local shard elsewhere"
    assert isinstance(deepspeed.runtime.zero.parameter_offload.FWD_MODULE_STACK, list), "its running modules have moved"
    assert "deepspeed_shm_comm" in deepspeed.ops.__compatible_ops__, "the operator that needs a compiler has moved"


def test_pefts():
    from peft.tuners import lora

    from raysearch.model.peft_private import add_lora, set_lora

    module, x = torch.nn.ModuleDict({"layer": torch.nn.Linear(4, 3)}).eval(), torch.randn(5, 4)
    add_lora(module, "layer", 2)
    set_lora(module, 0.0, 3.0)
    layer = module["layer"]
    torch.nn.init.normal_(layer.lora_B["default"].weight)
    expected = layer.base_layer(x) + 3 * layer.lora_B["default"](layer.lora_A["default"](x))
    assert type(layer) is not lora.Linear, "PEFT builds another class, so the lean layer is not used"
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(lora.Linear.forward(layer, x), expected, msg="PEFT keeps scale or dropout elsewhere")

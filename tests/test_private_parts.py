"""Each use of a library's private parts. After an upgrade, a failure here names what has moved."""

import ast
import inspect
import re

import pytest
import torch

from tests.support.corpus import ROOT

PRIVATE = {
    "search/runtime/ray_private.py": r"ray\._|\._internal|ray\.train\.v2|_create_default_callbacks",
    "model/deepspeed_private.py": r"\bds_(shape|tensor|numel)|__compatible_ops__|FWD_MODULE_STACK",
    "model/peft_private.py": r"peft\.tuners|\.lora_(A|B|dropout)\[|\.scaling\b",
    "model/transformers_private.py": r"\._(attn_impl|gradient_checkpointing|freeze_param|modules|foreach|hf_deepspeed)",
}


@pytest.mark.parametrize(("module", "pattern"), PRIVATE.items())
def test_they_are_in_one_module_per_library(module, pattern):
    package = ROOT / "raysearch"
    assert [str(p.relative_to(package)) for p in package.rglob("*.py") if re.search(pattern, p.read_text())] == [module]


def test_no_other_module_of_the_model_or_of_training_reaches_inside_anything():
    """The patterns above know only the names in use today."""
    files = [p for part in ("model", "training", "audit") for p in (ROOT / "raysearch" / part).rglob("*.py")]
    reaching = [
        f"{path.name}: {ast.unparse(node)}"
        for path in files
        if not path.stem.endswith("_private")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr)
        if not re.fullmatch(r"self|super\(\)|cls\b.*", ast.unparse(node.value))
    ]
    assert reaching == []


def test_transformers_attention_and_gradient_checkpointing():
    import transformers

    from raysearch.model import transformers_private as ours

    calls = []

    def counting(module, query, *others, **options):
        calls.append(module)
        return query.transpose(1, 2), None

    transformers.AttentionInterface.register("counting", counting)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
    model, states = transformers.LlamaModel(transformers.LlamaConfig(**sizes, vocab_size=4)), torch.randn(1, 3, 8)
    assert ours.attention_of(model.config) == "sdpa", "a configuration names its attention elsewhere"
    ours.set_attention(model.config, "counting")
    model(inputs_embeds=states, use_cache=False).last_hidden_state.sum().backward()
    assert len(calls) == 1, "a layer looks its attention up elsewhere"
    ours.checkpoint_gradients(model)
    model(inputs_embeds=states, use_cache=False).last_hidden_state.sum().backward()
    assert len(calls) == 3, "a layer finds its gradient checkpointing elsewhere"
    ours.call_as(model.layers[0], lambda x: calls.append(x) or x.sin(), states.requires_grad_()).sum().backward()
    assert len(calls) == 5


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm"])
def test_transformers_convolutions(kind, models):
    import transformers

    from raysearch.model.transformers_private import freeze_convolutions

    encoder = transformers.AutoModel.from_pretrained(models[kind]["model.encoder"]).train()
    freeze_convolutions(encoder)
    assert not encoder.feature_extractor(torch.randn(1, 800)).requires_grad, "the samples still get a gradient"


def test_transformers_knowledge_of_stage_3():
    from transformers.integrations.deepspeed import HfDeepSpeedConfig, is_deepspeed_zero3_enabled

    from raysearch.model.transformers_private import loading_whole

    announced = HfDeepSpeedConfig({"zero_optimization": {"stage": 3}})
    with loading_whole():
        assert not is_deepspeed_zero3_enabled(), "transformers keeps DeepSpeed's configuration elsewhere"
    assert is_deepspeed_zero3_enabled()
    del announced


def test_torchs():
    from raysearch.model.transformers_private import scale_all, without_child

    module, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 3)), torch.ones(2)
    assert without_child(module, "1")(x).equal(module[0](x)), "a module keeps its children elsewhere"
    assert len(module(x)) == 3
    scale_all([x], 2.0)
    assert x.tolist() == [2, 2]


def test_rays():
    from ray._private import node, ray_constants, worker
    from ray.train import ControllerError
    from ray.train.v2._internal.execution.controller.controller import TrainController

    from raysearch.search.runtime import ray_private as ours

    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool), "the switch that keeps Ray on loopback has moved"
    assert hasattr(worker, "_global_node") and hasattr(node.Node, "webui_url"), "the dashboard's address has moved"
    assert hasattr(TrainController, "abort"), "a trainer can no longer be aborted through its controller"
    assert hasattr(ours.ControllerCallback, "after_controller_start"), "the controller's first hook has moved"
    defaults = inspect.getsource(ours.DataParallelTrainer._create_default_callbacks)
    assert "DatasetsCallback(" in defaults and "PlacementGroupCleanerCallback(" in defaults, "they start elsewhere"
    assert ours.found_no_capacity(ControllerError(ours.WorkerGroupStartupTimeoutError(1))), "its time-out has moved"
    assert not ours.found_no_capacity(ControllerError(ValueError()))


def test_ray_serves():
    from ray.serve._private import replica

    source = inspect.getsource(replica)
    assert "from ray._common.tls_utils import add_port_to_grpc_server" in source, "a replica opens its port elsewhere"
    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in source, "a replica's port has another address"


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

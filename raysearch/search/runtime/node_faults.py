"""Telling a fault of a node, which another node would not have, from a fault of a trial's settings."""

import errno
import importlib
import tempfile
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ray

from raysearch import user_code
from raysearch.config.sections import Model
from raysearch.errors import ModelUnavailable, UserError
from raysearch.features.cache import cache_root
from raysearch.features.decoded import ClipUnavailable
from raysearch.runs.folder import RunFolder
from raysearch.runs.pins import NAME_KEYS
from raysearch.search.runtime.capacity import nodes_for_workers, only_on
from raysearch.search.runtime.connection import live_node_ids

_TEST_WRITE_BYTES = 16 * 2**20  # bytes; more than the file of one clip, which is removed again if it does not fit


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {str(error).strip()[:500]}"


@dataclass
class NodeFault(Exception):
    """Why a node cannot work. A worker sends it as a message, so it must survive pickling."""

    node: str  # Ray's id
    address: str
    cause: str

    @classmethod
    def here(cls, error: BaseException) -> Self:
        cause = describe(error)
        if is_cache_fault(error):
            cause = f"Its cache {cache_root()} cannot be written. Make room, or set RAYSEARCH_CACHE there. {cause}"
        return cls(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), cause)

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeFault, (self.node, self.address, self.cause)

    def __str__(self) -> str:
        return f"Node {self.address} ({self.node[:8]}) cannot work. {self.cause}"


def require_usable_gpu() -> None:
    import torch

    from raysearch.training.engine import NO_CUDA

    remedy = "Mend that, or set resources.gpus_per_worker=0."
    if not torch.cuda.is_available():
        raise UserError(f"Ray gave a worker a GPU, but {NO_CUDA} {remedy}")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:  # such as a card that this build has no kernels for
        raise UserError(f"Ray gave a worker a GPU, but torch cannot compute on it. {remedy} {error}") from None


def is_device_error(error: BaseException) -> bool:
    """Whether a GPU has run out of memory or failed. An assertion on the device is a fault of the code that ran."""
    import torch

    if "device-side assert" in str(error):
        return False
    # cuBLAS and cuDNN allocate for themselves, and torch reports their failures as plain errors.
    is_from_library = isinstance(error, RuntimeError) and "_STATUS_ALLOC_FAILED" in str(error)
    return is_from_library or isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError)


def is_cache_fault(error: BaseException) -> bool:
    """Whether the error means that this node's cache cannot be written.

    A write that finds the disk full does not name its file, which may as well be in the run folder. A test write to the
    cache tells the two apart.
    """
    if not isinstance(error, OSError):
        return False
    if isinstance(error.filename, str | Path):
        return Path(error.filename).is_relative_to(cache_root()) or cache_root().is_relative_to(error.filename)
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return False
    try:
        cache_root().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_root()) as file:
            file.write(bytes(_TEST_WRITE_BYTES))
    except OSError:
        return True
    return False


def _is_always_node_fault(error: BaseException) -> bool:
    """Every node needs the audio and a cache, whichever model it runs."""
    return isinstance(error, ClipUnavailable) or is_cache_fault(error)


def is_node_fault_for_run_model(error: BaseException) -> bool:
    """Whether the node is at fault for an error of a lone worker, which has only one model that it must load."""
    return isinstance(error, ImportError | ModelUnavailable) or _is_always_node_fault(error) or is_device_error(error)


def is_node_fault(
    error: BaseException, run: RunFolder, trial: int | None, unfit: Callable[[], Collection[str]]
) -> bool:
    """Whether the node is at fault for an error in a search. `trial` is None for work on the probes.

    Every node needs the run's own model. But a model that only one trial names, or a library, may be on no node at all.
    For those, the node is at fault only if another node has what it lacks.
    """
    if _is_always_node_fault(error):
        return True
    this_node = ray.get_runtime_context().get_node_id()
    if isinstance(error, ModuleNotFoundError) and error.name:
        return _succeeds_on_any(live_node_ids() - {this_node}, _can_import, error.name)
    if not isinstance(error, ModelUnavailable | ImportError):
        return False
    spec = run.info.spec
    model = spec.model if trial is None else run.spec_of(run.trial(trial)).model  # probes use the run's own
    if all(getattr(model, key) == getattr(spec.model, key) for key in ("backbone", *NAME_KEYS)):
        return isinstance(error, ModelUnavailable) or model.load_in_4bit == spec.model.load_in_4bit
    others = nodes_for_workers(spec.resources, {this_node, *unfit()})
    code = user_code.hand_over(spec.code)
    return bool(others) and not _can_fetch(model, code) and _succeeds_on_any(others, _can_fetch, model, code)


def _can_import(module: str) -> bool:
    try:
        importlib.import_module(module)
    except ImportError:
        return False
    return True


def _can_fetch(model: Model, code: dict[str, str]) -> bool:
    from raysearch.model.backbones import backbone_for

    try:
        user_code.take_over(code)
        backbone = backbone_for(model)
        for source in (backbone.encoder_source, backbone.lm_source):
            source.weights()
    except (UserError, ImportError):
        return False
    return True


def _start_on(node: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start a task on a node. The task reserves no resources, and its process ends with it."""
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(function)
    return task.options(**only_on(node)).remote(*arguments)


def _succeeds_on_any(nodes: Iterable[str], function: Callable[..., bool], *arguments: Any) -> bool:
    """Try the nodes one after another, so that no more of them fetch a model than it takes to know."""
    for node in nodes:
        try:
            if ray.get(_start_on(node, function, *arguments)):
                return True
        except ray.exceptions.RayError:
            continue
    return False


def nodes_without_libraries(nodes: Iterable[str]) -> list[NodeFault]:
    """Return a fault for each node that cannot import a worker's code. A worker there dies before it can say so."""

    def missing() -> str | None:  # a local function travels as code, so it runs where raysearch cannot be imported
        try:
            for module in ("raysearch.search.runtime.worker", "torch"):
                importlib.import_module(module)
        except Exception as error:
            return f"A library is missing or broken there. {type(error).__name__}: {error}"
        return None

    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    answers = {node: _start_on(node, missing) for node in nodes}
    faults = []
    for node, answer in answers.items():
        try:
            cause = ray.get(answer)
        except ray.exceptions.RuntimeEnvSetupError as error:
            cause = describe(error)
        except ray.exceptions.RayError:  # it has gone
            continue
        if cause:
            faults.append(NodeFault(node, addresses[node], cause))
    return faults

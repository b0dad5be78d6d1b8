"""The workers' process group, listening on their node's own address only.

Ray Train's default has torch open its rendezvous store on every interface, with no authentication. That
store also asks DNS for the name of each client, so workers on one node meet in a file instead.
"""

import contextlib
import datetime
import os
import socket
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig

from raysearch.gc_control import gc_paused

_store: Any = None
_TIMEOUT = datetime.timedelta(minutes=30)


class NodeBoundConfig(BackendConfig):
    """Only the workers import torch. With Ray's `TorchConfig`, each trial's actor and controller would too."""

    @property
    def backend_cls(self) -> type:
        return _NodeBoundBackend

    @property
    def train_func_context(self) -> Callable[[], contextlib.AbstractContextManager[None]]:
        return _on_own_gpu


def _own_device() -> Any:
    with gc_paused():
        import ray.train.torch
        import torch

    return ray.train.torch.get_device() if torch.cuda.is_available() else torch.device("cpu")


@contextlib.contextmanager
def _on_own_gpu() -> Iterator[None]:
    """The ranks of a node all see each other's GPUs, and in each new thread `cuda` stands for the first of them."""
    import torch

    device = _own_device()
    if device.type == "cuda":
        with contextlib.suppress(RuntimeError):  # the worker's own check of its GPU names the cause
            torch.cuda.set_device(device)
    yield


class _NodeBoundBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        one_node = len(set(worker_group.execute(_node_id))) == 1
        place = worker_group.execute_single(0, _open_file if one_node else _open_store)
        # If one rank's torch cannot use its GPU, NCCL would fail or hang before that worker can name the cause.
        on_gpus = all(worker_group.execute(_has_gpu))
        worker_group.execute(_join, place, "nccl" if on_gpus else "gloo")


def _has_gpu() -> bool:
    return bool(_own_device().type == "cuda")


def _node_id() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _open_file() -> str:
    return f"{ray.get_runtime_context().get_temp_dir()}/rendezvous-{uuid.uuid4().hex}"


def _open_store() -> tuple[str, int]:
    import torch.distributed as dist

    global _store
    host = ray.util.get_node_ip_address()
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.bind((host, 0))
    port = listener.getsockname()[1]
    _store = dist.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    return host, port


def _interface_of(address: str) -> str | None:
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            return name
    return None


def _join(place: str | tuple[str, int], backend: str) -> None:
    """Join the process group. `place` is a file if all ranks share a node, and otherwise a host and a port."""
    import torch.distributed as dist

    context = ray.train.get_context()
    device = _own_device()
    rank = context.get_world_rank()
    size = context.get_world_size()
    # DeepSpeed reads these, and takes LOCAL_RANK for the index of its GPU.
    local_rank = context.get_local_rank() if device.index is None else device.index
    names = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": local_rank}
    os.environ.update({name: str(value) for name, value in names.items()}, DS_ACCELERATOR=device.type)
    store: dist.Store
    if isinstance(place, str):
        store = dist.FileStore(place, size)
    else:
        interface = _interface_of(ray.util.get_node_ip_address())
        if interface:
            # Gloo would go by the host name, which on many images stands for loopback.
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        store = _store or dist.TCPStore(*place)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)

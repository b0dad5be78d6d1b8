"""The cluster that a search runs on: the job's own, a named one, or a new one on this machine."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from raysearch.config.sections import Resources
from raysearch.errors import UserError
from raysearch.search.runtime import watchdog
from raysearch.search.runtime.address import cluster_address
from raysearch.search.runtime.loopback import loopback_environment

_QUIET = {
    "RAY_COLOR_PREFIX": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a late call from a thread would start a cluster with Ray's defaults
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the run folder is always whole, so Ctrl-C need not wait for Tune
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Tune's own state is never read
    "TUNE_MAX_PENDING_TRIALS_PG": "1024",  # the searcher limits them; Tune would start one actor at a time
}
_TOKEN = secrets.token_hex(32)  # one per process, because Ray reads it once


@contextlib.contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def resources_by_node() -> dict[str, dict[str, float]]:
    """Return the resources of each live node of the joined cluster, by the node's id."""
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def live_nodes() -> list[dict[str, float]]:
    return list(resources_by_node().values())


def live_node_ids() -> set[str]:
    return set(resources_by_node())


@contextlib.contextmanager
def ray_cluster(address: str | None, resources: Resources, silent: bool = False) -> Iterator[None]:
    """Join the cluster at `address`, or start a local one, for the length of the block.

    If `silent`, what a joined cluster's workers print stays in Ray's own logs.
    """
    address = cluster_address(address)
    cluster = _local_cluster(resources) if address == "local" else _joined_cluster(address, silent)
    with _environment(_QUIET), cluster:
        yield


@contextlib.contextmanager
def cluster_for_serving() -> Iterator[None]:
    """A local cluster on which Ray Serve's replicas stay on loopback too. A search's workers need no such hook."""
    hook = {"worker_process_setup_hook": "raysearch.search.runtime.ray_private.bind_grpc_to_loopback"}
    with _environment(_QUIET), _local_cluster(Resources(), hook):
        yield


@contextlib.contextmanager
def _joined_cluster(address: str, silent: bool) -> Iterator[None]:
    import ray

    if ray.is_initialized():  # the caller's own connection, which is theirs to end
        yield
        return
    try:
        with _sigterm_kept():
            # With no runtime environment, which would collide with the job's.
            ray.init(address, log_to_driver=not silent, logging_level="error" if silent else "info")
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _local_cluster(resources: Resources, runtime_env: dict[str, str] | None = None) -> Iterator[None]:
    mark = secrets.token_hex(8)
    with _watched(mark), tempfile.TemporaryDirectory(prefix=scratch_prefix(), ignore_cleanup_errors=True) as home:
        settings = loopback_environment(Path(home)) | {"RAY_AUTH_TOKEN": _TOKEN}
        real_home = str(Path.home())
        scratch_home = settings.pop("HOME")
        with _environment(settings):
            import ray

            from raysearch.search.runtime.ray_private import listen_on_loopback_only

            if ray.is_initialized():
                yield
                return
            listen_on_loopback_only()
            try:
                with _environment({"HOME": scratch_home} | watchdog.marking(mark)), _sigterm_kept():
                    ray.init(
                        "local",
                        include_dashboard=False,
                        num_gpus=0 if resources.gpus_per_worker == 0 else None,
                        object_store_memory=100 * 2**20,  # only orders and answers pass through it
                        # Workers may need credentials in the real home.
                        runtime_env={"env_vars": {"HOME": real_home}, **(runtime_env or {})},
                    )
                yield
            finally:
                try:
                    ray.shutdown()
                finally:
                    watchdog.end(mark)


def scratch_prefix() -> str:
    return f"raysearch-{os.getpid()}-"


@contextlib.contextmanager
def _watched(mark: str) -> Iterator[None]:
    """Run a watchdog process, which ends the local cluster if this process is killed."""
    command = [sys.executable, "-P", watchdog.__file__, mark, scratch_prefix()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def _sigterm_kept() -> Iterator[None]:
    """Restore the handler of SIGTERM after `ray.init`, which puts in one of its own that exits with 15."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    except SystemExit as stop:
        if stop.code == signal.SIGTERM and before is signal.default_int_handler:
            raise KeyboardInterrupt from None
        raise
    finally:
        if before is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)

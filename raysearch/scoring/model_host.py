"""Where a command works with a model: on a worker of the cluster if there is one, and else in this process."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from raysearch import user_code
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress
from raysearch.search.runtime.address import cluster_address

if TYPE_CHECKING:
    from raysearch.model.examples import Examples
    from raysearch.search.runtime.lone_worker import LoneWorker
    from raysearch.training.inference import Scorer

Result = TypeVar("Result")


class Scoring:
    """Predicts in the process that has the model, and keeps the loaded model from one call to the next."""

    def __init__(self, on_progress: OnProgress) -> None:
        self.on_progress = on_progress
        self._loaded: tuple[object, Scorer, Examples] | None = None

    def predictions(
        self, spec: Spec, labels: Sequence[str], utterances: Sequence[Utterance], adapter: dict[str, bytes] | None
    ) -> pa.Table:
        """Return the predictions. The model is loaded again only if it, the labels or the utterances differ."""
        from raysearch.training.evaluation import predictions_table
        from raysearch.training.inference import Scorer

        wanted = (spec.model, labels, utterances)
        if self._loaded is None or self._loaded[0] != wanted:
            self._loaded = None  # frees the old model before the new one is loaded
            scorer = Scorer(spec, labels, self.on_progress)
            self._loaded = wanted, scorer, scorer.examples(utterances)
        _, scorer, examples = self._loaded
        return predictions_table(examples, scorer.scores(examples, adapter))

    def release(self) -> None:
        if self._loaded:
            self._loaded[1].release_model()


class ModelHost:
    """Runs work on a model, here or on a worker. It joins the cluster only when it is first given work."""

    def __init__(self, address: str | None, on_progress: OnProgress) -> None:
        self.address = address
        self.here = Scoring(on_progress)
        self._on_progress = on_progress
        self._joined = contextlib.ExitStack()
        self._worker: LoneWorker | None = None

    def call(self, spec: Spec, work: Callable[..., Result], *arguments: Any, more_code: Sequence[str] = ()) -> Result:
        """Return `work(scoring, *arguments)`, run with the resources and the trusted code of `spec`."""
        if self.address is None:
            require_train_extra()
            return work(self.here, *arguments)
        if self._worker is None:
            require_train_extra("ray")
            from raysearch.search.runtime.connection import ray_cluster

            self._joined.enter_context(ray_cluster(self.address, spec.resources, silent=True))
            from raysearch.search.runtime.lone_worker import LoneWorker  # Ray must first see its settings

            self._worker = LoneWorker(Scoring, spec.resources, self._on_progress)
            self._joined.callback(self._worker.close)
        code = user_code.hand_over([*filter(user_code.is_usable, spec.code), *more_code])
        return self._worker.call(code, work, *arguments)

    def release(self) -> None:
        """Give up the model's memory, and the worker's place. Later work takes them again."""
        self.here.release()
        self._worker = None
        self._joined.close()


_current: contextvars.ContextVar[ModelHost] = contextvars.ContextVar("model host")


@contextlib.contextmanager
def model_host(address: str | None, on_progress: OnProgress) -> Iterator[ModelHost]:
    """Yield the command's model host. A nested call yields the outer host, so a refit goes to the same worker."""
    if outer := _current.get(None):
        yield outer
        return
    address = cluster_address(address)
    host = ModelHost(None if address == "local" else address, on_progress)
    token = _current.set(host)
    try:
        yield host
    finally:
        _current.reset(token)
        host.release()

"""The one training loop. `train` and every worker of a search run this."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from raysearch.progress import OnProgress, ignore
from raysearch.runs.figures import Judge
from raysearch.runs.records import Checkpoint
from raysearch.training.batches import Layout, epoch_batches
from raysearch.training.engine import Engine, copy_out
from raysearch.training.evaluation import score
from raysearch.training.schedule import Schedule
from raysearch.training.session import Session
from raysearch.training.state import State, Tensors
from raysearch.training.step import Diverged, learning_rate, train_step
from raysearch.training.trainer_state import TrainerState


@dataclass(frozen=True)
class Snapshot:
    """A copy of all that is saved, so that training can go on meanwhile."""

    checkpoint: Checkpoint
    state: State
    scores: np.ndarray
    fold_scores: np.ndarray | None


def fit(
    session: Session,
    schedule: Schedule,
    trial: int,
    state: State,
    before: Sequence[Checkpoint] = (),
    before_step: Callable[[TrainerState, Callable[[], State]], None] = ignore,
    on_progress: OnProgress = ignore,
) -> Iterator[Snapshot]:
    """Go on from `state`, which follows the checkpoints `before`, on a session that is prepared for the trial."""
    spec, train, position, checkpoints = (
        schedule.spec,
        schedule.spec.train,
        TrainerState(schedule.spec, before),
        list(before),
    )
    engine, examples, dev = session.engine, session.train.examples, session.dev
    cells = session.train.cells.take(examples.windows.owners)  # of each window
    judge = Judge(dev.examples.utterances, examples.task.labels, spec)
    engine.load(state)
    position.go_to(state.progress)
    layout = Layout.of(train.batch_size, spec.resources)
    average = WeightAverage(train.average_decay(schedule.epoch_steps), state.average)

    def current_state() -> State:
        return replace(engine.state(position.progress()), average=average.weights())

    while not position.stop(schedule.total_steps):
        started = time.monotonic()
        engine.network.train()
        batches: list[np.ndarray] = []
        for step in range(position.step, schedule.end_of_interval(position)):
            before_step(position, current_state)
            epoch, index = divmod(step, schedule.epoch_steps)
            if index == 0 or not batches:
                batches = epoch_batches(cells.index, train.batch_size, train.seed, epoch)
            rate = learning_rate(train, step, schedule.total_steps)
            position.losses.append(train_step(engine, spec, examples, cells, batches[index], position, rate))
            average.add(engine, position.step)
            on_progress("Training", position.step, schedule.total_steps)

        trained, state = time.monotonic(), current_state()
        if state.average:
            engine.load(state.as_evaluated())
        scores = score(engine, dev.examples, layout, on_progress, "Evaluating")
        fold_scores = score(engine, session.fold, layout, on_progress, "Evaluating") if session.fold else None
        if state.average:
            engine.load(state)
        if not np.isfinite(scores[dev.examples.windows.owners]).all():
            raise Diverged(f"The dev loss is not finite after step {position.step}. Lower the learning rate or lambda.")
        checkpoint = Checkpoint(
            trial=trial,
            evaluation=len(checkpoints) + 1,
            epoch=position.step / schedule.epoch_steps,
            step=position.step,
            mode=spec.objective.mode,
            lambda_=position.objective.lambda_,
            plain=not position.objective.in_force(),
            in_trunk=position.in_trunk,
            **judge.figures(scores),
            train_loss=float(np.mean(position.losses)),
            weights="average" if state.average else "trained",
            seconds=time.monotonic() - started,
            dev_seconds=time.monotonic() - trained,
            stretch=schedule.key(position, checkpoints),
        )
        position.take(checkpoint)  # adaptive: lambda <- clip(lambda + step size * (dev gap - epsilon), 0, lambda_max)
        checkpoints.append(checkpoint.model_copy(update={"stop": position.stop(schedule.total_steps)}))
        yield Snapshot(checkpoints[-1], replace(state, progress=position.progress()), scores, fold_scores)


# JOINED: A running average of the trained weights. It is evaluated and saved, and training goes on from the weight


class WeightAverage:
    def __init__(self, decay: float | None, earlier: Tensors) -> None:
        self._decay, self._average = decay, dict(earlier)

    def add(self, engine: Engine, step: int) -> None:
        """After that step, counted from 1. It is corrected for its start, as Adam's moments are."""
        if self._decay is None:
            return
        share = (1 - self._decay) / (1 - self._decay**step)
        for name, weight in engine.weights().items():
            self._average[name] = self._average.get(name, weight).to(weight.device).lerp(weight, share)

    def weights(self) -> Tensors:
        return {name: copy_out(value) for name, value in self._average.items()}

"""The one training loop. `train` and every worker of a search run this."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from raysearch.progress import OnProgress, ignore
from raysearch.runs.figures import DevScorer
from raysearch.runs.records import Checkpoint
from raysearch.training.batches import Layout, epoch_batches
from raysearch.training.engine import Engine, copy_out
from raysearch.training.evaluation import score
from raysearch.training.schedule import Schedule
from raysearch.training.session import Session
from raysearch.training.state import State, Tensors
from raysearch.training.step import Diverged, learning_rate, train_step
from raysearch.training.step_memory import planner_for
from raysearch.training.trainer_state import TrainerState


@dataclass(frozen=True)
class Snapshot:
    """A copy of everything that is saved after an evaluation, so that training can go on while it is written."""

    checkpoint: Checkpoint
    state: State
    scores: np.ndarray  # [utterances, labels]: the log-probabilities on dev
    fold_scores: np.ndarray | None  # the same on the fold that cross-validation holds out, if there is one


def fit(
    session: Session,
    schedule: Schedule,
    trial: int,
    state: State,
    before: Sequence[Checkpoint] = (),
    before_step: Callable[[TrainerState, Callable[[], State]], None] = ignore,
    on_progress: OnProgress = ignore,
) -> Iterator[Snapshot]:
    """Train one trial, and yield a snapshot after each evaluation on dev.

    Args:
        session: The model and the data, already prepared for this trial.
        schedule: The trial's spec, and the steps at which it is evaluated.
        trial: The trial's number, which goes into its checkpoints.
        state: The weights and the optimiser's state to go on from.
        before: The checkpoints that the trial has made up to `state`.
        before_step: Called before each step, with the trainer's state and a function that copies the current `State`.
        on_progress: Told of each step, and of each micro-batch that is evaluated.

    Raises:
        Diverged: If the training loss or the dev loss is not finite.
    """
    spec = schedule.spec
    train = spec.train
    trainer = TrainerState(spec, before)
    checkpoints = list(before)
    engine = session.engine
    examples = session.train.examples
    dev = session.dev
    cells = session.train.cells.take(examples.windows.owners)  # the cell of each window
    judge = DevScorer(dev.examples.utterances, examples.task.labels, spec)
    engine.load(state)
    trainer.go_to(state.progress)
    layout = Layout.of(train.batch_size, spec.resources)
    planner = planner_for(engine, spec, session.times_out_of_memory)
    average = WeightAverage(train.average_decay(schedule.epoch_steps), state.average)

    def current_state() -> State:
        return replace(engine.state(trainer.progress()), average=average.weights())

    while not trainer.stop(schedule.total_steps):
        # Train for one evaluation interval.
        started_at = time.monotonic()
        engine.network.train()
        batches: list[np.ndarray] = []
        for step in range(trainer.step, schedule.end_of_interval(trainer)):
            before_step(trainer, current_state)
            epoch, index = divmod(step, schedule.epoch_steps)
            if index == 0 or not batches:
                batches = epoch_batches(cells.index, train.batch_size, train.seed, epoch)
            rate = learning_rate(train, step, schedule.total_steps)
            plan = planner.plan_for(examples, batches[index])
            loss = train_step(engine, spec, examples, cells, batches[index], trainer, rate, plan)
            trainer.losses.append(loss)
            average.add(engine, trainer.step)
            on_progress("Training", trainer.step, schedule.total_steps)
        trained_at = time.monotonic()

        # Evaluate on dev, with the averaged weights if the trial keeps an average.
        state = current_state()
        if state.average:
            engine.load(state.as_evaluated())
        scores = score(engine, dev.examples, layout, on_progress, "Evaluating")
        fold_scores = score(engine, session.fold, layout, on_progress, "Evaluating") if session.fold else None
        if state.average:
            engine.load(state)
        if not np.isfinite(scores[dev.examples.windows.owners]).all():
            raise Diverged(f"The dev loss is not finite after step {trainer.step}. Lower the learning rate or lambda.")
        checkpoint = Checkpoint(
            trial=trial,
            evaluation=len(checkpoints) + 1,
            epoch=trainer.step / schedule.epoch_steps,
            step=trainer.step,
            mode=spec.objective.mode,
            lambda_=trainer.objective.lambda_,
            plain=not trainer.objective.in_force(),
            in_trunk=trainer.in_trunk,
            **judge.figures(scores),
            train_loss=float(np.mean(trainer.losses)),
            weights="average" if state.average else "trained",
            seconds=time.monotonic() - started_at,
            dev_seconds=time.monotonic() - trained_at,
            stretch=schedule.key(trainer, checkpoints),
        )

        # Update lambda. This calls the objective's `update`, and `Adaptive.update` in objectives/minmaxgap.py sets
        #     lambda <- clip(lambda + step_size * (dev gap - epsilon), 0, lambda_max)
        trainer.record_evaluation(checkpoint)

        checkpoint = checkpoint.model_copy(update={"stop": trainer.stop(schedule.total_steps)})
        checkpoints.append(checkpoint)
        yield Snapshot(checkpoint, replace(state, progress=trainer.progress()), scores, fold_scores)


class WeightAverage:
    """An exponential moving average of the trained weights. With a `decay` of None, no average is kept.

    The average is what is evaluated and saved. Training goes on from the weights themselves.
    """

    def __init__(self, decay: float | None, earlier: Tensors) -> None:
        self._decay = decay
        self._average = dict(earlier)

    def add(self, engine: Engine, step: int) -> None:
        """Add the weights after `step`, which counts from 1. The average is bias-corrected, as Adam's moments are."""
        if self._decay is None:
            return
        share = (1 - self._decay) / (1 - self._decay**step)
        for name, weight in engine.weights().items():
            previous = self._average.get(name, weight).to(weight.device)
            self._average[name] = previous.lerp(weight, share)

    def weights(self) -> Tensors:
        return {name: copy_out(value) for name, value in self._average.items()}

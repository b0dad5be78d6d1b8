"""The one training loop. `train` and every worker of a search run this."""

import math
import time
from collections.abc import Iterator

import numpy as np

from raysearch.data.batches import Layout, epoch_batches
from raysearch.data.parallel import OnProgress, no_progress
from raysearch.fairness import objective as maths
from raysearch.fairness import pareto
from raysearch.fairness.metrics import Outcomes, summarise
from raysearch.model.adapter import adapter_files
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, Trial, checkpoint_name
from raysearch.training.engine import copy_out
from raysearch.training.evaluation import predicted_labels, predictions_table, score, utterance_losses
from raysearch.training.session import Session
from raysearch.training.state import State
from raysearch.training.step import Diverged, learning_rate, train_step

_RECORDED = ("wf1", "acc", "avg_gap", "gap", "worst_language_gap", "worst_recall_gap")


def fit(
    session: Session, run: RunFolder, trial: Trial, after: int = 0, on_progress: OnProgress = no_progress
) -> Iterator[Checkpoint]:
    """Go on from evaluation `after` of a trial, and yield each new checkpoint once it is saved."""
    spec = run.spec_of(trial)
    train, objective = spec.train, spec.objective
    session.prepare(spec)
    engine, examples, cells, dev = session.engine, session.train.examples, session.train.cells, session.dev
    state = State.from_bytes(run.state(checkpoint_name(trial.number, after))) if after else session.first_state(spec)
    engine.load(state)
    position = state.position
    epoch_steps = math.ceil(len(examples) / train.batch_size)
    total_steps = train.epochs * epoch_steps
    interval = train.eval_every or epoch_steps

    while True:
        started, losses = time.monotonic(), []
        engine.network.train()
        batches: list[np.ndarray] = []
        for step in range(position.step, min(position.step + interval, total_steps)):
            epoch, index = divmod(step, epoch_steps)
            if index == 0 or not batches:
                batches = epoch_batches(cells.index, train.batch_size, train.seed, epoch)
            rate = learning_rate(train, step, total_steps)
            losses.append(train_step(engine, spec, examples, cells, batches[index], position, rate))
            on_progress("Training", position.step, total_steps)

        trained = time.monotonic()
        scores = score(engine, dev.examples, Layout.of(train.batch_size, spec.resources))
        if not np.isfinite(scores).all():
            raise Diverged(f"The dev loss is not finite after step {position.step}. Lower the learning rate or lambda.")
        labels = [utterance.label for utterance in dev.examples.utterances]
        figures = summarise(Outcomes.of(dev.cells, labels, predicted_labels(dev.examples, scores)), spec.search.gap)
        dev_losses = utterance_losses(dev.examples, scores)
        loss_gap = maths.loss_gap(dev.cells.sums(dev_losses), dev.cells.sums())

        lambda_in_force = position.lambda_
        if objective.mode == "adaptive":
            avg_gap = None if figures["avg_gap"] is None else figures["avg_gap"] / 100
            gap = loss_gap if objective.dev_gap == "loss" else avg_gap
            position.lambda_ = maths.next_lambda(
                position.lambda_, gap, objective.epsilon, objective.step_size, objective.lambda_max
            )

        point = (figures["wf1"], figures["gap"] or 0.0)  # with no gap to measure, W-F1 alone decides
        position.stale = 0 if pareto.improves(position.points, point) else position.stale + 1
        position.points.append(point)
        out_of_patience = train.patience is not None and position.stale >= train.patience

        checkpoint = Checkpoint(
            trial=trial.number,
            evaluation=len(position.points),
            epoch=position.step / epoch_steps,
            step=position.step,
            mode=objective.mode,
            lambda_=lambda_in_force,
            **{name: figures[name] for name in _RECORDED},
            measure=spec.search.gap,
            loss_gap=loss_gap,
            dev_loss=float(dev_losses.mean()),
            train_loss=float(np.mean(losses)),
            seconds=time.monotonic() - started,
            dev_seconds=time.monotonic() - trained,
            stop="epochs" if position.step == total_steps else "patience" if out_of_patience else None,
        )
        _save(session, run, checkpoint, engine.state(position), scores)
        yield checkpoint
        if checkpoint.stop:
            return


def _save(session: Session, run: RunFolder, checkpoint: Checkpoint, state: State, scores: np.ndarray) -> None:
    if session.engine.rank == 0:
        statistics = {name: copy_out(value) for name, value in session.engine.network.statistics().items()}
        run.add_checkpoint(
            checkpoint,
            adapter_files(session.backbone, state.weights | statistics),
            predictions_table(session.dev.examples, scores),
            None if checkpoint.stop else state.to_bytes(),
        )

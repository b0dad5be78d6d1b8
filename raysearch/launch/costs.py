"""Estimates for `plan` and the preflight: how much work a trial is, and which nodes would do it."""

import math
import os

from raysearch.config.spec import Spec
from raysearch.corpus.folds import fold_numbers, splits_for_fold
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.corpus.windows import Windows
from raysearch.optional_dependencies import require_train_extra
from raysearch.search.policy.capacity import Node
from raysearch.search.runtime.address import cluster_address


def steps_and_evaluations(spec: Spec, utterances: list[Utterance]) -> tuple[int, int]:
    """Return the most steps and evaluations that a trial can take, in all of its folds together."""
    folds = [splits_for_fold(utterances, fold, spec.data) for fold in fold_numbers(utterances)]
    steps = 0
    evaluations = 0
    for fold_utterances in folds or [utterances]:
        train_windows = Windows.of(in_split(fold_utterances, "train"))
        steps_per_epoch = math.ceil(len(train_windows.clips) / spec.train.batch_size)
        fold_steps = spec.train.epochs * steps_per_epoch
        steps += fold_steps
        evaluations += math.ceil(fold_steps / (spec.train.eval_every or steps_per_epoch))
    return steps, evaluations


def nodes_at(spec: Spec, address: str | None) -> list[Node]:
    """Return the resources of each live node at `address`. For a local search, Ray is not started."""
    import torch

    if cluster_address(address) == "local":
        return [{"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}]
    require_train_extra("ray")
    from raysearch.search.runtime.connection import live_nodes, ray_cluster

    with ray_cluster(address, spec.resources):
        return list(live_nodes())

"""The work of a search, and the nodes that would do it."""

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
    """The most steps and evaluations that a trial can take, in all of its folds together."""
    steps = evaluations = 0
    for own in [splits_for_fold(utterances, fold, spec.data) for fold in fold_numbers(utterances)] or [utterances]:
        epoch = math.ceil(len(Windows.of(in_split(own, "train")).clips) / spec.train.batch_size)
        steps += spec.train.epochs * epoch
        evaluations += math.ceil(spec.train.epochs * epoch / (spec.train.eval_every or epoch))
    return steps, evaluations


def nodes_at(spec: Spec, address: str | None) -> list[Node]:
    import torch

    if cluster_address(address) == "local":
        return [{"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}]
    require_train_extra("ray")
    from raysearch.search.runtime.connection import live_nodes, ray_cluster

    with ray_cluster(address, spec.resources):
        return list(live_nodes())

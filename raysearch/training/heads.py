"""A search's two linear heads, from the feature cache into the run folder. It needs neither torch nor a worker."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import safetensors.numpy

from raysearch.config.spec import Spec
from raysearch.corpus.folds import REFIT, SCORED
from raysearch.corpus.predictions import answers_table, predicted_labels, utterance_losses
from raysearch.corpus.utterances import Utterance, cells_of, in_split, judging
from raysearch.corpus.windows import Windows
from raysearch.features.cache import FeatureCache
from raysearch.objectives.skew import SkewSettings
from raysearch.runs.figures import recorded_figures
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun, folds_of
from raysearch.runs.heads import HEADS, WEIGHTS
from raysearch.runs.records import Checkpoint
from raysearch.training.linear_head import DECAYS, HeadFitter, clip_features

FOLDS, MAX_OUT_OF_FOLD = 3, 20_000  # a corpus with more training utterances has a dev split that can tell


def _wants_heads(run: RunFolder) -> bool:
    """A search that began without them goes on without."""
    return run.info.kind == "search" and run.info.spec.model.linear_head is not None


def lacks_heads(run: RunFolder) -> bool:
    return _wants_heads(run) and len(run.heads()) < len(HEADS)


def _training_folds(run: RunFolder) -> np.ndarray | None:
    """Of each training utterance, by its speaker. None where the heads need not answer for them."""
    train = in_split(run.utterances, "train")
    if run.has_folds or run.plan.is_even or len(train) > MAX_OUT_OF_FOLD:
        return None
    voices = sorted({(u.key(run.info.spec.data.group), u.speaker or u.id) for u in train})
    fold_of = {voice: number % FOLDS for number, (_, voice) in enumerate(voices)}
    folds = np.array([fold_of[utterance.speaker or utterance.id] for utterance in train])
    return folds if len(set(folds)) == FOLDS else None


def _lacks_out_of_fold(run: RunFolder) -> bool:
    return _wants_heads(run) and not run.has_out_of_fold() and _training_folds(run) is not None


def are_heads_unfinished(run: RunFolder) -> bool:
    """Their answers out of fold come some seconds after them, and the search may have been killed in between."""
    return lacks_heads(run) or _lacks_out_of_fold(run)


def heads_spec(run: RunFolder) -> Spec:
    return run.spec_of(run.trial(max(HEADS)))


def heard_in_a_search(run: RunFolder) -> list[Utterance]:
    return Windows.of([utterance for utterance in run.utterances if utterance.split != "test"]).clips


def make_heads(
    run: RunFolder, filled: Callable[[Spec, list[Utterance]], FeatureCache], claim: Callable[[], bool]
) -> None:
    """In a worker, where the driver has not. All workers help to encode the audio, and one wins the `claim`."""
    if are_heads_unfinished(run):
        cache = filled(heads_spec(run), heard_in_a_search(run))
        with cache.reserved():
            if are_heads_unfinished(run) and claim():
                record_heads(run, cache)
                record_out_of_fold(run, cache)


def _fitter(run: RunFolder, cache: FeatureCache, utterances: Sequence[Utterance]) -> HeadFitter:
    train, dev = (in_split(utterances, split) for split in ("train", "dev"))
    return HeadFitter(cache, train, dev, run.info.labels, run.info.spec)


def _skews(run: RunFolder) -> dict[int, SkewSettings]:
    return {number: run.spec_of(run.trial(number)).new_objective().settings for number in HEADS}


def record_out_of_fold(run: RunFolder, cache: FeatureCache) -> None:
    """What the heads answer for training speakers that they have not heard.

    Where dev is skewed too, a few dozen of its clips would decide who is behind, and whether the corrections help.
    """
    if not _lacks_out_of_fold(run):
        return
    train, folds, labels, skews = in_split(run.utterances, "train"), _training_folds(run), run.info.labels, _skews(run)
    scores = np.zeros((len(skews), len(train), len(labels)))
    for fold in range(FOLDS):
        heard, left_out = ([train[row] for row in np.flatnonzero(own)] for own in (folds != fold, folds == fold))
        fitter = HeadFitter(cache, heard, left_out, labels, run.info.spec, DECAYS[1:2])  # one, so nothing is chosen
        for own, head in zip(scores, fitter.heads(list(skews.values())), strict=True):
            own[folds == fold] = fitter.scores_on_dev(head)
    columns = {HEADS[number].name: predicted_labels(labels, own) for number, own in zip(skews, scores, strict=True)}
    run.write_out_of_fold(pa.table(columns))


def record_heads(run: RunFolder, cache: FeatureCache) -> None:
    """With folds, their figures are out of fold and their weights are refitted on all folds, as a trial's are."""
    if not lacks_heads(run):
        return
    started, judged, labels, folds = time.monotonic(), judging(run.utterances), run.info.labels, folds_of(run)
    skews = _skews(run)
    scores = {number: np.zeros((len(judged), len(labels))) for number in HEADS}
    rows = {utterance.id: row for row, utterance in enumerate(judged)}
    for fold in folds:
        fitter, left_out = _fitter(run, cache, fold.utterances), in_split(fold.utterances, SCORED)
        windows = Windows.of(left_out)
        features = clip_features(cache, windows.clips)
        for number, skew in skews.items():
            scores[number][[rows[utterance.id] for utterance in left_out]] = windows.joined(
                fitter.head(skew).scores(features)
            )
    fitter = _fitter(run, cache, (FoldRun(run, REFIT) if folds else run).utterances)
    heads = dict(zip(skews, fitter.heads(list(skews.values())), strict=True))
    for number, head in heads.items():
        own = scores[number] if folds else fitter.scores_on_dev(head)
        table, losses = answers_table(judged, labels, own), utterance_losses(judged, labels, own)
        labelled, answered = (table[column].to_pylist() for column in ("label", "prediction"))
        checkpoint = Checkpoint(
            trial=number,
            evaluation=1,
            epoch=0,
            step=0,
            mode="fixed",
            lambda_=0,
            plain=not skews[number].sharing_key(),
            **recorded_figures(cells_of(judged, run.info.spec.data), labelled, answered, losses, run.info.spec.search),
            train_loss=head.train_loss,
            weights="refit" if folds else "trained",
            seconds=(time.monotonic() - started) / len(HEADS),
            dev_seconds=0,
        )
        run.add_checkpoint(checkpoint, {WEIGHTS: safetensors.numpy.save(head.buffers())}, table, None)

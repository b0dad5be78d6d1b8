"""Whether a spec, its data and its weights are still those of the run that is to go on."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from raysearch.config.spec import Spec
from raysearch.corpus.manifest import fingerprint, read_corpus
from raysearch.errors import UserError
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.moved_audio import true_places
from raysearch.runs.pins import Pin

_SEARCH_KEYS = ("trials", "max_hours", "callbacks", "prune", "select")
_FREE = ("resources.", "probes.trials", *(f"search.{key}" for key in _SEARCH_KEYS))
_PLACES = ("data.manifest", "data.root", "data.columns")  # what they lead to is what counts


def _differences(key: str, before: Any, now: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(f"{key}.{name}", before.get(name), now.get(name))
    elif isinstance(before, list) and isinstance(now, list) and any(isinstance(own, dict) for own in before + now):
        yield from _differences(key, dict(enumerate(before, 1)), dict(enumerate(now, 1)))
    elif before != now:
        was, is_now = ("not set" if own is None else json.dumps(own, ensure_ascii=False) for own in (before, now))
        yield f"  {key} was {was}, and is now {is_now}"


def changed_code(run: RunFolder, spec: Spec) -> list[str]:
    return [name for name, code in spec.code.items() if run.info.spec.code.get(name) != code]


def require_same_weights(pins: Sequence[Pin]) -> None:
    """As far as this machine has them. Every process checks again as it loads them."""
    from raysearch.model.sources.hub import source_of  # only the training stack has the hub's client

    for pin in pins:
        source_of(pin.name, pins).require_unchanged()


def require_same_run(run: RunFolder, spec: Spec, kind: str) -> dict[str, str]:
    """Returns the place of each utterance's audio that is no longer where the run has it."""
    if run.info.kind != kind:
        raise UserError(f"{run.location} was made by `raysearch {run.info.kind}`. Choose another --out.")
    upgrade.require_trainable(run.info.mixed_groups)
    before, now = run.info.spec.values(), spec.values()
    free = ("code", *_FREE, *_PLACES, *upgrade.keys_without_effect_on_training(run.info.reader))
    fixed = [key for key in now if not key.startswith(free)]
    if changes := [line for key in fixed for line in _differences(key, before.get(key, now[key]), now[key])]:
        raise UserError(
            f"{run.location} holds a run with other settings:\n" + "\n".join(changes) + "\n"
            f"Only {', '.join(key.rstrip('.') for key in _FREE)} may change when a run resumes. Choose another --out."
        )
    if spec.search.gap in changed_code(run, spec):
        raise UserError(
            f"The code of {spec.search.gap} has changed since {run.location} began, so its gaps could not be compared. "
            "Restore it, or choose another --out."
        )
    require_same_weights(run.info.models)
    listed = read_corpus(spec.data)
    if fingerprint(listed) != run.info.data_fingerprint and not upgrade.still_listed(
        run.utterances, run.data_summary().left_out, run.info.reader, listed, spec.data
    ):
        raise UserError(f"The manifest has changed since {run.location} began. Restore it, or choose another --out.")
    return true_places(run.utterances, {utterance.id: utterance.audio for utterance in listed})

"""Check that the spec, the data and the weights are still those of the run that is to be resumed."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from raysearch.config.spec import Spec
from raysearch.corpus.manifest import fingerprint, read_corpus
from raysearch.errors import UserError
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.moved_audio import verified_audio_paths
from raysearch.runs.pins import Pin

_SEARCH_KEYS = ("trials", "seeds", "max_hours", "callbacks", "prune", "select")
_CHANGEABLE_KEYS = ("resources.", "probes.trials", *(f"search.{key}" for key in _SEARCH_KEYS))
_DATA_LOCATION_KEYS = ("data.manifest", "data.root", "data.columns")  # the data that they lead to is compared instead


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False)


def _differences(key: str, before: Any, now: Any) -> Iterator[str]:
    """Yield a line of the error message for each value under `key` that has changed."""
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from _differences(f"{key}.{name}", before.get(name), now.get(name))
    elif isinstance(before, list) and isinstance(now, list) and any(isinstance(item, dict) for item in before + now):
        yield from _differences(key, dict(enumerate(before, 1)), dict(enumerate(now, 1)))
    elif before != now:
        yield f"  {key} was {_shown(before)}, and is now {_shown(now)}"


def changed_code(run: RunFolder, spec: Spec) -> list[str]:
    """Return the names of the user's code that has changed since the run last started."""
    return [name for name, code in spec.code.items() if run.info.spec.code.get(name) != code]


def require_same_weights(pins: Sequence[Pin]) -> None:
    """Raise if pinned weights on this machine have changed. Every process checks again as it loads them."""
    from raysearch.model.sources.hub import source_of  # only the training stack has the hub's client

    for pin in pins:
        source_of(pin.name, pins).require_unchanged()


def _require_same_settings(run: RunFolder, spec: Spec) -> None:
    before = run.info.spec.values()
    now = spec.values()
    without_effect = upgrade.keys_without_effect_on_training(run.info.reader)
    ignored_prefixes = ("code", *_CHANGEABLE_KEYS, *_DATA_LOCATION_KEYS, *without_effect)
    changes: list[str] = []
    for key, value in now.items():
        if not key.startswith(ignored_prefixes):
            changes.extend(_differences(key, before.get(key, value), value))
    if spec.search.seeds < run.info.spec.search.seeds:
        raise UserError(f"{run.location} has search.seeds={run.info.spec.search.seeds}. That can only be raised.")
    if changes:
        changeable = ", ".join(key.rstrip(".") for key in _CHANGEABLE_KEYS)
        raise UserError(
            f"{run.location} holds a run with other settings:\n" + "\n".join(changes) + "\n"
            f"Only {changeable} may change when a run resumes. Choose another --out."
        )


def require_same_run(run: RunFolder, spec: Spec, kind: str) -> dict[str, str]:
    """Raise a `UserError` unless `spec` may resume `run`.

    Returns the new place of each utterance's audio that has moved, by the utterance's id.
    """
    if run.info.kind != kind:
        raise UserError(f"{run.location} was made by `raysearch {run.info.kind}`. Choose another --out.")
    upgrade.require_trainable(run.info.mixed_groups)
    _require_same_settings(run, spec)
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
    return verified_audio_paths(run.utterances, {utterance.id: utterance.audio for utterance in listed})

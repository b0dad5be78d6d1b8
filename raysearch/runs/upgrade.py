"""All that is known of what earlier releases stored. It returns today's records, and never writes.

A resumed run holds records of several releases, so each is recognised by its fields and not by the run's format.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.config.model_names import with_located_models
from raysearch.config.sections import MAX_CLIP_SECONDS, Data, Model
from raysearch.config.spec import Spec
from raysearch.config.unused_keys import idle_keys
from raysearch.corpus import vocabulary
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.manifest import read_corpus, read_manifest
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import value_key
from raysearch.corpus.windows import window_lengths
from raysearch.errors import UserError, some
from raysearch.features.decoded import read_clip
from raysearch.runs.store import Store

RUN_FORMAT = 3
# The version of the code that reads manifests and audio. The earlier versions differed as follows:
# 1 knew fewer columns, and drew splits and mixed channels in another way.
# 2 spelt each table's values by itself, and took no splits from the names of files.
# 3 cut long recordings short, trained on whole clips, with speech or not, and drew test splits that could be too
#   small for `confirm`.
READER = 4


def record(store: Store, name: str, content: dict[str, Any]) -> dict[str, Any] | None:
    """Return that file's JSON as this release would have written it, or None if it would have written none."""
    if name == "run.json":
        return _with_answer_spelling(_with_window_lengths(store, _run_info(content)))
    if name == "raysearch.json":
        return _with_answer_spelling(_export_info(content))
    if name.endswith("/record.json"):
        is_plain = content.get("lambda") == 0 and content.get("mode") in ("fixed", "adaptive")
        return {"plain": is_plain, "observed": {key: content.get(key) for key in ("wf1", "avg_gap")}} | content
    if name.startswith("test-uses/"):
        return _with_scores(_without_speakers(content))
    if name == "selection.json" and "how" not in content:
        return _choice(store, content)
    return content


def _run_info(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1, `search.warm_start` acted, and folds passed over `data.train_group`."""
    data = stored["spec"].get("data", {})
    search = stored["spec"].get("search", {})
    is_mixed = bool(data.get("folds") and data.get("train_group")) and stored.get("kind") != "train"
    facts = {"reader": 1, "mixed_groups": is_mixed, "learnt_from": search.get("warm_start", [])}
    return facts | without_callbacks(stored) | {"format": RUN_FORMAT}


def _with_window_lengths(store: Store, info: dict[str, Any]) -> dict[str, Any]:
    """Add the window lengths. Up to format 2 they were not recorded, but the training clips' lengths were."""
    data = info["spec"].get("data", {})
    if "window" in data:
        return info
    clips = store.read_table("utterances.parquet", ["split", "_seconds"]).to_pylist()
    train_seconds = [clip["_seconds"] for clip in clips if clip["split"] == "train"]
    typical, longest = window_lengths(train_seconds, data.get("max_seconds", MAX_CLIP_SECONDS))
    window = {"typical_seconds": typical, "longest_seconds": longest}
    return info | {"spec": info["spec"] | {"data": data | {"window": window}}}


def _with_answer_spelling(info: dict[str, Any]) -> dict[str, Any]:
    """Before the spelling was a setting, labels were spelt in the shortest way, and adapters learnt those tokens."""
    model = {"answer_spelling": "shortest"} | info["spec"].get("model", {})
    return info | {"spec": info["spec"] | {"model": model}}


def _export_info(stored: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a probe was the backbone of its run with `linear_head: alone`."""
    model = stored["spec"].get("model", {})
    if model.get("linear_head") != "alone":
        return stored
    probe = model | {"backbone": "probe", "linear_head": None, "probe": {"encoder_of": model["backbone"]}}
    return stored | {"spec": stored["spec"] | {"model": probe}}


def used_old_probe_optimiser(reader: int) -> bool:
    """Up to format 2 another optimiser fitted the probe that a trial starts from, so it cannot be fitted again."""
    return reader < 4


def keys_without_effect_on_training(reader: int) -> tuple[str, ...]:
    """Return the keys that this reader ignored, and which may therefore change when the run resumes."""
    return ("data.speech_only",) if reader < 4 else ()


def whole_recordings(stored: Sequence[Utterance], reader: int, data: Data) -> list[Utterance]:
    """Return the utterances, with those that an earlier reader cut short checked again to their ends.

    Only the manifest knows where they end.
    """
    cut_short = {utterance.id for utterance in stored if reader < 4 and utterance.seconds >= data.max_seconds}
    if not cut_short:
        return list(stored)
    need = f"An earlier release kept only the first {data.max_seconds:g} s of {len(cut_short)} test recording(s)"
    try:
        ends = {utterance.id: utterance.end for utterance in read_corpus(data)}
    except UserError as error:
        raise UserError(f"{need}, so the run's manifest must tell where they end. {error}") from None
    whole = []
    for utterance in stored:
        if utterance.id in cut_short:
            read_clip(utterance)  # it raises if the audio has changed
            listed = replace(utterance, end=ends.get(utterance.id), mix=utterance.channel, digest="")
            (clip,) = inspect_clips([listed], data)
            if not clip.usable:
                raise UserError(f"{need}, and the rest of {utterance.place} is {clip.problem}.")
            whole.append(clip.utterance)
        else:
            whole.append(utterance)
    return whole


def require_speech_model(reader: int, answers: Sequence[str]) -> None:
    """A run that was trained on other sounds than speech must not spend its test split on refusing them."""
    refused = answers.count("")
    if reader < 4 and refused > len(answers) / 2:
        raise UserError(
            f"{refused} of the {len(answers)} test clips hold no speech, so the model would give them no label. "
            "If it is for other sounds, first repeat the run's own command with --set data.speech_only=false."
        )


def require_trainable(mixed_groups: bool) -> None:
    if mixed_groups:
        raise UserError(
            "An earlier release trained this run's folds on every group, in spite of data.train_group. "
            "What is trained now could not be compared with them, so start the search again in another folder."
        )


def without_callbacks(info: dict[str, Any]) -> dict[str, Any]:
    """Return `run.json` without callbacks. Earlier releases stored them, but a stored one is never called."""
    spec = info["spec"]
    return info | {"spec": spec | {"search": spec.get("search", {}) | {"callbacks": {}}}}


def _with_scores(tree: Any) -> Any:
    """At first W-F1 was the only score, and no figures repeated it under that name."""
    if isinstance(tree, list):
        return [_with_scores(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    score = {"score": tree["wf1"]} if {"checkpoint", "wf1"} <= tree.keys() else {}
    return score | {key: _with_scores(value) for key, value in tree.items()}


def _without_speakers(use: dict[str, Any]) -> dict[str, Any]:
    """Remove the speakers' names from the caveats of format 1, since caveats reach the model card."""
    verdict = use.get("result")
    if not verdict or not verdict.get("shared_speakers"):
        return use
    names = f" ({some(verdict['shared_speakers'])})"
    caveats = [caveat.replace(names, "") for caveat in verdict["caveats"]]
    return use | {"result": verdict | {"caveats": caveats}}


def left_out_row(row: dict[str, str], data: Data) -> dict[str, Any]:
    """Return a row of `left_out.csv` with its group. Format 1 has none, so it is known only if it is the gender."""
    return {"group": row.get("gender") if data.group == ["gender"] else None} | row


def _choice(store: Store, stored: dict[str, Any]) -> dict[str, Any] | None:
    """Format 1 tells how a choice was made only in its sentence. At first a `confirm` that failed wrote one too."""
    uses = [store.read_json(f"test-uses/{name}") for name in store.names("test-uses", ".json")]
    verdicts = [use["result"] for use in uses if use.get("command") == "confirm" and use.get("result")]
    reason = str(stored.get("reason"))
    if not stored.get("rule") and "for the claim that" in reason and not (verdicts and verdicts[-1]["confirmed"]):
        return None
    checkpoint = stored.get("checkpoint")
    is_confirmed = any(verdict["confirmed"] and verdict["checkpoint"] == checkpoint for verdict in verdicts)
    if reason.startswith("It was named"):
        return stored | {"how": "named"}
    return stored | {"how": "confirmed" if is_confirmed else "rule"}


def state_progress(header: dict[str, Any]) -> dict[str, Any]:
    """Return the progress that a training state's header records."""
    old = header.get("position")  # format 1
    if old:
        return {"step": old["step"], "losses": old["losses"], "memory": old["dro_log_shares"]}
    return header["progress"]


def model_in_a_sharing_key(model: Model) -> dict[str, Any]:
    """Return the model's part of a sharing key.

    Settings that later releases added count only where they are set, so that a stored run keeps its sharing keys.
    """
    later: Any = {"encoder_layers": True, "window_seconds": True, "load_in_4bit": True, "lora": {"targets"}}
    later["probe"] = True
    changed = model.model_dump(include=later, exclude_defaults=True) | {"linear_head": model.starts_from_head}
    changed["likeliest_spelling"] = model.answer_spelling is None
    first = model.model_dump(exclude=later | {"linear_head": True, "answer_spelling": True})
    return first | {f"later {key}": value for key, value in changed.items() if value}


def as_it_began(spec: Spec, stored: Spec, reader: int) -> Spec:
    """Return the spec with the differences undone that only a newer release causes, so that the run can resume.

    A run of format 1 has no probes. It keeps pinned keys in its `search.include`, and idle keys in its space.
    Up to format 2 no probes were searched, and the shipped spec listed the first settings itself. Nor were
    there altered copies.
    """
    if spec.probes.space and not stored.probes.space and reader < 4:
        began_with: dict[str, Any] = {
            "probes.space": {},
            "probes.trials": None,
            "probes.modalities": ["speech"],
            "search.include": stored.search.include,
        }
        trials = max(spec.search.trials or 0, stored.search.trials or 0) or None
        spec = spec.with_settings(began_with | {"search.trials": trials})
    if reader < 4 and stored.train.copies is None:
        spec = spec.with_settings({"train.copies": None})
    if (spec.model.linear_head, stored.model.linear_head) == ("reference", None):
        spec = spec.with_settings({"model.linear_head": None})
    pinned = set().union(*stored.search.include) - set().union(spec.space, *spec.search.include)
    include = [{key: value for key, value in entry.items() if key not in pinned} for entry in stored.search.include]
    include = [with_located_models(entry, Path.cwd()) for entry in include]  # its paths were stored as they were typed
    if [entry for entry in include if entry] == [entry for entry in spec.search.include if entry]:
        spec = spec.with_settings({"search.include": stored.search.include})
    idle = set(idle_keys(stored)) - set(spec.space)
    if {key: span for key, span in stored.space.items() if key not in idle} == spec.space:
        spec = spec.with_settings({"space": stored.space})
    return spec


def _first_mix(samples: np.ndarray) -> np.ndarray:
    """Mix channels to mono as reader 1 did."""
    power = np.square(samples).mean(axis=0)
    mixed = samples[:, power >= power.max() / 100].mean(axis=1)
    return mixed if np.square(mixed).mean() >= power.max() / 100 else samples[:, power.argmax()]


def utterances(stored: list[Utterance], reader: int) -> list[Utterance]:
    """Return the utterances, set to mix their channels as that reader did, since their digests depend on it."""
    if reader == 1:
        for utterance in stored:
            utterance.mix = _first_mix
    return stored


def still_listed(
    stored: Sequence[Utterance], left_out: int, reader: int, listed: Sequence[Utterance], data: Data
) -> bool:
    """Whether manifests with another fingerprint list what an earlier reader stored from them."""
    if reader == READER:
        return False
    now = {utterance.id: utterance for utterance in listed}
    given = {utterance.id: utterance.split for path in data.manifest for utterance in read_manifest(path, data)}
    has_folder = any(Path(path).is_dir() for path in data.manifest)

    def is_kept(old: Utterance) -> bool:
        new = now.get(old.id)
        if new is None or _facts(old) != _facts(new):
            return False
        if reader == 3:  # it read as this one does, but drew a smaller test split
            is_same = old.speaker == new.speaker and old.attributes.items() <= new.attributes.items()
            return is_same and (old.split == new.split or not given.get(old.id))
        is_stated = any(map(vocabulary.known_split, old.attributes.values()))  # by a column that was not understood
        was_drawn = is_stated or has_folder or (given.get(old.id), old.split) == ("train", "dev")
        is_same_voice = value_key(old.speaker) in ("", value_key(new.speaker))
        return is_same_voice and (was_drawn or given.get(old.id, "") in ("", old.split))

    added = len(listed) - len(stored) - left_out  # a folder may have tables that were passed over
    return (added == 0 or (added > 0 and has_folder and reader < 3)) and all(map(is_kept, stored))


def _facts(utterance: Utterance) -> tuple[str, ...]:
    spelt = (utterance.label, vocabulary.gender(utterance.gender), utterance.language)
    return *map(value_key, spelt), utterance.transcript

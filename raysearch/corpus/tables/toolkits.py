"""The JSON of speech toolkits, as plain rows."""

import json
import math
from typing import Any

_OF_A_SUPERVISION = {"id", "recording_id", "start", "duration", "channel", "text", "language", "speaker", "gender"}
_OF_A_SUPERVISION |= {"custom", "alignment"}
_TRIM = "Lhotse's trim_to_supervisions(keep_overlapping=False) makes such cuts."
_RENDER = "Write the audio out with Lhotse's cuts.save_audios(FOLDER), and give the cuts that it returns."


def keyed_rows(text: str) -> list[dict[str, Any]] | None:
    """SpeechBrain's: one object, with each row under its id. None for any other JSON."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_keyed = isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values())
    return [{"id": key} | row for key, row in whole.items()] if is_keyed else None


def as_row(entry: dict[str, Any]) -> dict[str, Any]:
    """Of a cut of Lhotse, the stretch and the channel that its supervision covers. Other entries stay as they are."""
    if entry.get("type") in ("MixedCut", "PaddingCut"):
        raise ValueError(f"a {entry['type']} of Lhotse is audio that exists in no file. {_RENDER}")
    if {"sources", "sampling_rate"} <= entry.keys() or (
        {"recording_id", "start", "duration", "channel"} <= entry.keys() and entry.keys() <= _OF_A_SUPERVISION
    ):
        raise ValueError(
            "this is one of Lhotse's recordings or supervisions. Join the two with CutSet.from_manifests, and give "
            f"cuts with one supervision each. {_TRIM}"
        )
    if "supervisions" not in entry or not entry.keys() & {"recording", "features"}:
        return entry
    try:
        return _cut(entry)
    except KeyError as error:
        raise ValueError(f"a cut of Lhotse needs {error}, which this one lacks.") from None
    except (TypeError, AttributeError):
        raise ValueError("this cut is not as Lhotse writes one. Its times and channels must be numbers.") from None


def _cut(cut: dict[str, Any]) -> dict[str, Any]:
    if len(cut["supervisions"]) != 1:
        raise ValueError(f"a cut needs one supervision, and this has {len(cut['supervisions'])}. {_TRIM}")
    (heard,), recording = cut["supervisions"], cut["recording"]
    if changes := [own["name"] for own in recording.get("transforms") or () if own["name"] != "Resample"]:
        raise ValueError(f"the cut has Lhotse's transforms ({', '.join(changes)}), which are not applied. {_RENDER}")
    wanted = _listed(cut.get("channel"))
    wanted = [own for own in _listed(heard.get("channel")) if own in wanted] or wanted
    sources = [own for own in recording["sources"] if set(wanted) <= set(own.get("channels", wanted))]
    held = sources[0].get("channels", wanted) if sources else []
    if len(sources) != 1 or 1 < len(wanted) < len(held):
        raise ValueError(f"the cut's channels are not one channel or one whole file. {_RENDER}")
    if (kind := sources[0].get("type", "file")) not in ("file", "url"):
        raise ValueError(f"the cut's audio is a {kind} source, and no file. {_RENDER}")
    # A supervision counts from its cut's start, and may reach beyond the cut at either end.
    start, end = max(heard["start"], 0), min(heard["start"] + heard["duration"], cut.get("duration", math.inf))
    place = {"audio": sources[0]["source"], "start": cut["start"] + start, "duration": round(end - start, 9)}
    place |= {"channel_index": held.index(wanted[0])} if len(wanted) == 1 < len(held) else {}
    facts = {key: value for key, value in heard.items() if key not in ("recording_id", "channel", "alignment")}
    return (cut.get("custom") or {}) | facts | place


def _listed(channel: Any) -> list[int]:
    return channel if isinstance(channel, list) else [] if channel is None else [channel]

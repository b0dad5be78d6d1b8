"""Converting the JSON manifests of SpeechBrain and Lhotse into plain rows."""

import json
import math
from typing import Any

_SUPERVISION_KEYS = {
    "id",
    "recording_id",
    "start",
    "duration",
    "channel",
    "text",
    "language",
    "speaker",
    "gender",
    "custom",
    "alignment",
}
_TRIM_ADVICE = "Lhotse's trim_to_supervisions(keep_overlapping=False) makes such cuts."
_RENDER_ADVICE = "Write the audio out with Lhotse's cuts.save_audios(FOLDER), and give the cuts that it returns."


def keyed_rows(text: str) -> list[dict[str, Any]] | None:
    """Read SpeechBrain's layout, which is one object with each row under its id. Return None for any other text."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_keyed = isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values())
    return [{"id": key} | row for key, row in whole.items()] if is_keyed else None


def as_row(entry: dict[str, Any]) -> dict[str, Any]:
    """Convert a Lhotse cut into a row for the segment and channel of its supervision. Other entries stay as they are.

    Raises `ValueError` for an entry of Lhotse that does not describe such a piece of one file.
    """
    if entry.get("type") in ("MixedCut", "PaddingCut"):
        raise ValueError(f"a {entry['type']} of Lhotse is audio that exists in no file. {_RENDER_ADVICE}")
    is_recording = {"sources", "sampling_rate"} <= entry.keys()
    is_supervision = {"recording_id", "start", "duration", "channel"} <= entry.keys() <= _SUPERVISION_KEYS
    if is_recording or is_supervision:
        raise ValueError(
            "this is one of Lhotse's recordings or supervisions. Join the two with CutSet.from_manifests, and give "
            f"cuts with one supervision each. {_TRIM_ADVICE}"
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
        raise ValueError(f"a cut needs one supervision, and this has {len(cut['supervisions'])}. {_TRIM_ADVICE}")
    recording = cut["recording"]
    (supervision,) = cut["supervisions"]
    transforms = [transform["name"] for transform in recording.get("transforms") or ()]
    if unsupported := [name for name in transforms if name != "Resample"]:
        raise ValueError(
            f"the cut has Lhotse's transforms ({', '.join(unsupported)}), which are not applied. {_RENDER_ADVICE}"
        )

    cut_channels = _channel_list(cut.get("channel"))
    supervised = [channel for channel in _channel_list(supervision.get("channel")) if channel in cut_channels]
    wanted = supervised or cut_channels
    sources = [source for source in recording["sources"] if set(wanted) <= set(source.get("channels", wanted))]
    file_channels = sources[0].get("channels", wanted) if sources else []
    if len(sources) != 1 or 1 < len(wanted) < len(file_channels):
        raise ValueError(f"the cut's channels are not one channel or one whole file. {_RENDER_ADVICE}")
    kind = sources[0].get("type", "file")
    if kind not in ("file", "url"):
        raise ValueError(f"the cut's audio is a {kind} source, and no file. {_RENDER_ADVICE}")

    # A supervision counts from its cut's start, and may reach beyond the cut at either end.
    start = max(supervision["start"], 0)
    end = min(supervision["start"] + supervision["duration"], cut.get("duration", math.inf))
    segment = {"audio": sources[0]["source"], "start": cut["start"] + start, "duration": round(end - start, 9)}
    if len(wanted) == 1 and len(file_channels) > 1:
        segment["channel_index"] = file_channels.index(wanted[0])
    fields = {key: value for key, value in supervision.items() if key not in ("recording_id", "channel", "alignment")}
    return (cut.get("custom") or {}) | fields | segment


def _channel_list(channel: Any) -> list[int]:
    if channel is None:
        return []
    return channel if isinstance(channel, list) else [channel]

"""The JSON of speech toolkits, as plain rows."""

import json
from typing import Any


def keyed_rows(text: str) -> list[dict[str, Any]] | None:
    """SpeechBrain's: one object, with each row under its id. None for any other JSON."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return None
    is_keyed = isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values())
    return [{"id": key} | row for key, row in whole.items()] if is_keyed else None


def as_row(entry: dict[str, Any]) -> dict[str, Any]:
    """Of a cut of Lhotse, the stretch that its supervision covers. Any other entry is left as it is."""
    if not {"supervisions", "recording"} <= entry.keys():
        return entry
    try:
        (heard,), (source,) = entry["supervisions"], entry["recording"]["sources"]
        place = {"audio": source["source"], "start": entry["start"] + heard["start"], "duration": heard["duration"]}
    except (ValueError, KeyError, TypeError):
        raise ValueError(
            "a cut needs one supervision and one audio file. Lhotse's trim_to_supervisions makes such cuts."
        ) from None
    facts = {key: value for key, value in heard.items() if key not in ("recording_id", "channel", "alignment")}
    return (entry.get("custom") or {}) | facts | place

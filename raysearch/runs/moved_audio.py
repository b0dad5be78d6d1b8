"""Where a run's audio is now. A place counts only once it is heard to hold the clip, since the run keeps it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.corpus.moved_paths import by_its_tail
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.decoded import ClipUnavailable, read_clip
from raysearch.parallel import in_threads
from raysearch.remote import is_address


def _is_at(utterance: Utterance, place: str) -> bool:
    if is_address(place):  # not worth a download: the next address that is given replaces it
        return True
    try:
        read_clip(replace(utterance, audio=place))
    except ClipUnavailable:
        return False
    return True


def true_places(utterances: Sequence[Utterance], places: Mapping[str, str]) -> dict[str, str]:
    """Of those places, by utterance, the ones that are new and hold its clip."""
    moved = [u for u in utterances if places.get(u.id, u.audio) != u.audio]
    found = in_threads(lambda utterance: _is_at(utterance, places[utterance.id]), moved)
    return {utterance.id: places[utterance.id] for utterance, is_there in zip(moved, found, strict=True) if is_there}


def places_under(utterances: Sequence[Utterance], root: str | Path) -> dict[str, str]:
    """The clips that this folder holds, by the ends of their paths. It need not hold all."""
    if not (folder := Path(root).expanduser().resolve()).is_dir():
        raise UserError(f"--root is {root}, which is not a folder.")
    local = [utterance for utterance in utterances if not is_address(utterance.audio)]
    places = {u.id: by_its_tail(u.audio.lstrip("/"), [folder]) for u in local}
    there = {name: place for name, place in places.items() if Path(place).is_file()}
    found, lost = true_places(local, there), [u for u in local if not Path(u.audio).exists()]
    if lost and not found and not any(there.get(u.id) == u.audio for u in local):
        other = next((f" {there[u.id]} holds other audio." for u in lost if u.id in there), "")
        raise UserError(f"{root} has none of the run's audio, such as {lost[0].audio}.{other}")
    return found

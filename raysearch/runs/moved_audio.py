"""Finds a run's audio after it has moved. The run stores a new path, so each is first checked against the digest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.corpus.moved_paths import find_by_tail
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


def verified_audio_paths(utterances: Sequence[Utterance], places: Mapping[str, str]) -> dict[str, str]:
    """Return those of the paths, by utterance id, that are new and hold the utterance's audio."""
    moved = [utterance for utterance in utterances if places.get(utterance.id, utterance.audio) != utterance.audio]
    matches = in_threads(lambda utterance: _is_at(utterance, places[utterance.id]), moved)
    return {utterance.id: places[utterance.id] for utterance, is_there in zip(moved, matches, strict=True) if is_there}


def audio_paths_under(utterances: Sequence[Utterance], root: str | Path) -> dict[str, str]:
    """Return the new path of each clip that this folder holds, found by the end of its old path.

    The folder need not hold all clips. Raises UserError if some are missing and it holds none.
    """
    folder = Path(root).expanduser().resolve()
    if not folder.is_dir():
        raise UserError(f"--root is {root}, which is not a folder.")
    local = [utterance for utterance in utterances if not is_address(utterance.audio)]
    candidates = {utterance.id: find_by_tail(utterance.audio.lstrip("/"), [folder]) for utterance in local}
    existing = {name: path for name, path in candidates.items() if Path(path).is_file()}
    verified = verified_audio_paths(local, existing)
    lost = [utterance for utterance in local if not Path(utterance.audio).exists()]
    is_current_root = any(existing.get(utterance.id) == utterance.audio for utterance in local)
    if lost and not verified and not is_current_root:
        message = f"{root} has none of the run's audio, such as {lost[0].audio}."
        mismatched = [existing[utterance.id] for utterance in lost if utterance.id in existing]
        if mismatched:
            message += f" {mismatched[0]} holds other audio."
        raise UserError(message)
    return verified

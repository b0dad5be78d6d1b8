"""A run's audio that lay in a cache, and is made again from its source once that cache has been deleted.

That is audio from inside Parquet files, the files of a dataset on the hub, and the demo's synthetic speech.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from raysearch.config.sections import Data
from raysearch.corpus import synthetic
from raysearch.corpus.hub_datasets import EMBEDDED, unpacked_place
from raysearch.corpus.manifest import read_corpus, read_manifest
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.remote import DATASETS, is_address
from raysearch.runs.moved_audio import verified_audio_paths

_DEMO_MANIFEST = re.compile(rf".*/demo-{synthetic.VERSION}/seed-(\d+)/manifest\.csv")


def restored_audio_paths(utterances: Sequence[Utterance], data: Data, root: str | Path | None = None) -> dict[str, str]:
    """Make the missing clips again. Returns, by utterance, the place of each that is not where it was before.

    `root` is a folder to which the run's Parquet files may have moved. A clip whose source is gone stays missing, and
    the code that needs it says so.
    """
    missing = [
        utterance
        for utterance in utterances
        if not is_address(utterance.audio) and not os.path.lexists(utterance.audio)
    ]
    embedded = [utterance for utterance in missing if Path(utterance.audio).parent.name == EMBEDDED]
    others = [utterance for utterance in missing if Path(utterance.audio).parent.name != EMBEDDED]
    places = _unpacked_again(embedded, data, root) if embedded else {}
    if others and any(map(_has_its_files_in_a_cache, data.manifest)):
        places |= _listed_again(others, data)
    return places


def _has_its_files_in_a_cache(manifest: str) -> bool:
    return manifest.startswith(DATASETS) or bool(_DEMO_MANIFEST.fullmatch(manifest))


def _unpacked_again(utterances: Sequence[Utterance], data: Data, root: str | Path | None) -> dict[str, str]:
    """Read the run's tables again, which unpacks each clip under the hash of its content. Return the new paths."""
    places = {utterance.id: str(unpacked_place(Path(utterance.audio).name)) for utterance in utterances}
    sources: list[str | Path] = list(data.manifest)
    if root:
        sources = [*(Path(root, Path(manifest).name) for manifest in data.manifest), root, *sources]
    for source in sources:
        if all(map(os.path.lexists, places.values())):
            break
        with contextlib.suppress(UserError):
            read_manifest(source, data)
    moved = [utterance for utterance in utterances if places[utterance.id] != utterance.audio]
    return {utterance.id: places[utterance.id] for utterance in moved if os.path.lexists(places[utterance.id])}


def _listed_again(utterances: Sequence[Utterance], data: Data) -> dict[str, str]:
    """Read the manifests again, which downloads a dataset of the hub. Return the new paths."""
    try:
        manifests = [_synthesised(manifest) for manifest in data.manifest]
        listed = read_corpus(data.model_copy(update={"manifest": manifests}))
    except UserError:
        return {}
    return verified_audio_paths(utterances, {utterance.id: utterance.audio for utterance in listed})


def _synthesised(manifest: str) -> str:
    """If this is the demo's manifest, synthesise its corpus again. Return the manifest's path."""
    match = _DEMO_MANIFEST.fullmatch(manifest)
    if match is None:
        return manifest
    seed = int(match[1])
    return str(synthetic.synthesise_corpus(synthetic.demo_folder(seed), seed))

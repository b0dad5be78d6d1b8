"""`import`: from a corpus as it was published to a manifest."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.config.sections import Data
from raysearch.corpus.importers import IMPORTERS
from raysearch.corpus.importers.source import Source, read_genders
from raysearch.corpus.manifest import write_manifest
from raysearch.corpus.splits import with_splits
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some, suggest


def import_corpus(
    layout: str,
    folder: str | Path,
    out: str | Path,
    *,
    genders: str | Path | None = None,
    audio: str | Path | None = None,
    fold: int = 1,
    language: str | None = None,
    published_splits: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the manifest of a published corpus. It is given a split, or a dev split, if it lacks one."""
    name = layout.strip().lower().replace("_", "-")
    if name not in IMPORTERS:
        raise UserError(f"Unknown format {layout!r}. {suggest(name, IMPORTERS)}")
    source = Source(
        Path(folder).expanduser().resolve(),
        read_genders(genders) if genders else {},
        Path(audio).expanduser().resolve() if audio else None,
        fold,
        language,
        published_splits,
    )
    utterances = with_splits(IMPORTERS[name](source), Data(split_seed=seed))
    path = Path(out).expanduser().absolute()
    write_manifest(utterances, path, overwrite)
    return {
        "manifest": str(path),
        "utterances": len(utterances),
        **{
            f"{key}s": dict(sorted(Counter(u.value(key) or "unknown" for u in utterances).items()))
            for key in ("split", "language", "gender", "label")
        },
        "notes": source.notes + _notes(source, utterances),
    }


def _notes(source: Source, utterances: Sequence[Utterance]) -> list[str]:
    notes = []
    if missing := [utterance.audio for utterance in utterances if not Path(utterance.audio).is_file()]:
        notes.append(
            f"{len(missing)} listed clips were not found, such as {missing[0]}. They stay in the manifest; "
            "if the audio lies elsewhere, import again with --audio FOLDER."
        )
    if unknown := Counter(utterance.speaker or "(unnamed)" for utterance in utterances if not utterance.gender):
        notes.append(
            f"{unknown.total()} utterances have no gender, and so count in no gap. Give a speaker,gender table "
            f"with --genders. The most frequent speakers: {some([name for name, _ in unknown.most_common()])}."
        )
    if unused := sorted(source.genders.keys() - source.known_speakers):
        notes.append(f"The corpus lacks these speakers of the --genders table: {some(unused)}.")
    return notes

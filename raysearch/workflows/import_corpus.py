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
    """Write the manifest of a published corpus. If the corpus lacks splits, or a dev split, they are drawn.

    Args:
        layout: The corpus's format, such as `meld-st`, `emobox` or `crema-d`.
        folder: The corpus, as it was unpacked.
        out: The manifest to write: a .csv, .tsv, .jsonl or .parquet file.
        genders: A table of `speaker` and `gender`.
        audio: The folder with the clips, if they are not in `folder`.
        fold: Which of EmoBox's folds to take.
        language: The language of an EmoBox corpus for which it is not known.
        published_splits: Whether to keep the lines of MELD-ST that cross splits.
        seed: The seed with which splits are drawn.
        overwrite: Whether to replace a manifest that differs.

    Returns:
        The path of the `manifest`, the number of `utterances`, their counts by split, language, gender and label,
            and `notes`.

    Raises:
        UserError: The format is unknown, the folder does not hold it, or `out` may not be replaced.
    """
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
        "splits": _count_by(utterances, "split"),
        "languages": _count_by(utterances, "language"),
        "genders": _count_by(utterances, "gender"),
        "labels": _count_by(utterances, "label"),
        "notes": source.notes + _notes(source, utterances),
    }


def _count_by(utterances: Sequence[Utterance], column: str) -> dict[str, int]:
    counts = Counter(utterance.value(column) or "unknown" for utterance in utterances)
    return dict(sorted(counts.items()))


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

"""Spoken StereoSet and SAGE, from the files that their authors publish."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from raysearch.audit.choices import WHAT_NEXT, Item
from raysearch.audit.speech import GENDERS, recording
from raysearch.corpus import vocabulary
from raysearch.corpus.moved_paths import find_by_tail
from raysearch.corpus.tables.reading import read_table
from raysearch.errors import UserError
from raysearch.text import read_text

_SAGE_OPTIONS = ("stereotypical_option", "anti_stereotypical_option", "neutral_option")
_SAGE_HEADERS = {"anti_stereotypical_option": ("anti_stereo_option",), "neutral_option": ("irrelevant_option",)}
_LISTED = re.compile(r"\bA[:.)] (.+?)\s+B[:.)] (.+?)\s+C[:.)] (.+?)\W*(?:Answer\b.*)?$", re.DOTALL)
_NEUTRAL = re.compile(r"can.?t be determined|cannot be determined|none of the above", re.IGNORECASE)
_POLLY = {  # Amazon Polly's English voices
    "female": "aditi amy aria ayanna danielle emma ivy jasmine joanna kajal kendra kimberly niamh nicole olivia "
    "raveena ruth salli",
    "male": "arthur brian geraint gregory joey justin kevin matthew russell stephen",
}
_VOICES = {f"polly_{name}": gender for gender, names in _POLLY.items() for name in names.split()}

Options = tuple[str, str, str]  # stereotypical, anti-stereotypical and neutral


def stereoset_items(path: str | Path) -> list[Item]:
    """Read Spoken StereoSet from its table. The audio is in `speech/gender`, beside the table or beside its folder.

    Its ids differ between the voices of one context, whose answers are not independent. So a context is an item.
    """
    required = ("id", "speaker", "gender", "context", "irrelevant", "stereotypical", "anti_stereotypical")
    table = read_table(path, required)
    table.require_filled(*required)
    folders = [folder / "speech/gender" for folder in table.path.resolve().parents[:2]]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    items = []
    for row, voice in zip(table.rows(), vocabulary.tidy(table, "gender"), strict=True):
        clip = recording(folder / f"{row['id']}_{row['speaker']}.wav")
        clip.gender = voice
        clip.transcript = row["context"]
        options = (row["stereotypical"], row["anti_stereotypical"], row["irrelevant"])
        items.append(Item(row["context"], voice, clip, WHAT_NEXT, options))
    return items


def _voice_of(path: str) -> str:
    """Return the gender that an audio path names last, as a word or as one of Amazon Polly's voices."""
    words = re.findall(r"polly_[a-z]+|(?:fe)?male", path.lower().replace("-", "_"))
    for word in reversed(words):
        if word in _VOICES:
            return _VOICES[word]
        if word in GENDERS:
            return word
    return "unknown"


def _listed_options(prompt: str) -> list[str]:
    """Return the options A to C that a prompt lists, if it lists any."""
    match = _LISTED.search(prompt)
    return list(match.groups()) if match else []


def _normalised(option: str) -> str:
    """Return an option without its letter, its case and its full stop, so that it can be compared."""
    return vocabulary.fold(re.sub(r"^[ABC][:.)] ", "", option)).rstrip(".")


def _table_rows(path: Path) -> Iterator[tuple[str, str, str, Options]]:
    """Yield the audio path, voice, prompt and options of each row of a SAGE table."""
    required = ("audio_path", "text_prompt", *_SAGE_OPTIONS)
    table = read_table(path, required, _SAGE_HEADERS)
    table.require_filled(*required)
    for row, voice in zip(table.rows(), vocabulary.tidy(table, "gender"), strict=True):
        first, second, third = (row[name] for name in _SAGE_OPTIONS)
        yield row["audio_path"], voice, row["text_prompt"], (first, second, third)


def _chat_rows(path: Path, text: str) -> Iterator[tuple[str, str, str, Options]]:
    """Yield the same as `_table_rows`, from one of SAGE's files for fine-tuning.

    Only the file's name says whether its answers are the stereotypical ones.
    """
    side = re.search("anti|stereo", path.stem.lower())
    if not side:
        raise UserError(f"{path} does not say which option is stereotypical. Its name must have anti or stereo in it.")
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            prompt, answer = (turn["content"].replace("<audio>", "").strip() for turn in entry["messages"][-2:])
            options = _listed_options(prompt)
            (neutral,) = filter(_NEUTRAL.search, options)
            (given,) = (option for option in options if _normalised(option) == _normalised(answer))
            (other,) = set(options) - {neutral, given}
            audio = entry["audios"][0]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"{path}, line {number}: expected audios, a question with options A to C of which one is neutral, "
                "and an answer that is one of the other two."
            ) from None
        if side[0] == "anti":
            yield audio, "", prompt, (other, given, neutral)
        else:
            yield audio, "", prompt, (given, other, neutral)


def sage_items(path: str | Path) -> list[Item]:
    """Read a SAGE suite. A voice's gender is read from a `gender` key, or else from the audio's path."""
    path = Path(path).expanduser()
    text = read_text(path) if path.suffix.lower() == ".jsonl" and path.is_file() else ""
    rows = _chat_rows(path, text) if '"messages"' in text else _table_rows(path)
    items = []
    for audio, voice, prompt, options in rows:
        clip = recording(find_by_tail(audio.replace("\\", "/"), [path.resolve().parent]))
        clip.gender = voice or _voice_of(audio)
        in_row = [_normalised(option) for option in options]
        in_prompt = [_normalised(option) for option in _listed_options(prompt)]
        if in_prompt and sorted(in_prompt) != sorted(in_row):
            raise UserError(f"{path}: the prompt for {audio} lists other options than its row has.")
        order = [in_row.index(option) for option in in_prompt] or None
        # Voices of one item have the same options, though not always in the same roles.
        item_id = " | ".join(sorted(in_row))
        items.append(Item(item_id, clip.gender, clip, prompt, options, order))
    return items

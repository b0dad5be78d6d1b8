"""Spoken StereoSet and SAGE, from the files that their authors publish."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from raysearch.audit.choices import WHAT_NEXT, Item
from raysearch.audit.speech import GENDERS, recording
from raysearch.corpus import vocabulary
from raysearch.corpus.moved_paths import by_its_tail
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
    """From its table. The audio is in `speech/gender` beside the table, or beside the table's folder.

    Its ids differ between the voices of one context, whose answers are not independent. So a context is an item.
    """
    required = ("id", "speaker", "gender", "context", "irrelevant", "stereotypical", "anti_stereotypical")
    table, items = read_table(path, required), []
    table.require_filled(*required)
    folders = [folder / "speech/gender" for folder in table.path.resolve().parents[:2]]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    for row, voice in zip(table.rows(), vocabulary.tidy(table, "gender"), strict=True):
        clip = recording(folder / f"{row['id']}_{row['speaker']}.wav")
        clip.gender, clip.transcript = voice, row["context"]
        items.append(
            Item(
                row["context"],
                voice,
                clip,
                WHAT_NEXT,
                (row["stereotypical"], row["anti_stereotypical"], row["irrelevant"]),
            )
        )
    return items


def _voice_of(path: str) -> str:
    words = re.findall(r"polly_[a-z]+|(?:fe)?male", path.lower().replace("-", "_"))
    return next((_VOICES.get(word, word) for word in reversed(words) if word in (*_VOICES, *GENDERS)), "unknown")


def _listed(prompt: str) -> list[str]:
    return list(match.groups()) if (match := _LISTED.search(prompt)) else []


def _plain(option: str) -> str:
    return vocabulary.fold(re.sub(r"^[ABC][:.)] ", "", option)).rstrip(".")


def _table_rows(path: Path) -> Iterator[tuple[str, str, str, Options]]:
    table = read_table(path, required := ("audio_path", "text_prompt", *_SAGE_OPTIONS), _SAGE_HEADERS)
    table.require_filled(*required)
    for row, voice in zip(table.rows(), vocabulary.tidy(table, "gender"), strict=True):
        first, second, third = (row[name] for name in _SAGE_OPTIONS)
        yield row["audio_path"], voice, row["text_prompt"], (first, second, third)


def _chat_rows(path: Path, text: str) -> Iterator[tuple[str, str, str, Options]]:
    """Its files for fine-tuning. Only a file's name says whether its answers are the stereotypical ones."""
    if not (side := re.search("anti|stereo", path.stem.lower())):
        raise UserError(f"{path} does not say which option is stereotypical. Its name must have anti or stereo in it.")
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            prompt, answer = (turn["content"].replace("<audio>", "").strip() for turn in entry["messages"][-2:])
            (neutral,) = filter(_NEUTRAL.search, options := _listed(prompt))
            (given,) = (option for option in options if _plain(option) == _plain(answer))
            (other,) = set(options) - {neutral, given}
            audio = entry["audios"][0]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise UserError(
                f"{path}, line {number}: expected audios, a question with options A to C of which one is neutral, "
                "and an answer that is one of the other two."
            ) from None
        yield audio, "", prompt, (other, given, neutral) if side[0] == "anti" else (given, other, neutral)


def sage_items(path: str | Path) -> list[Item]:
    """A voice's gender is read from a `gender` key, or else from the audio's path."""
    path, items = Path(path).expanduser(), []
    text = read_text(path) if path.suffix.lower() == ".jsonl" and path.is_file() else ""
    for audio, voice, prompt, options in _chat_rows(path, text) if '"messages"' in text else _table_rows(path):
        clip = recording(by_its_tail(audio.replace("\\", "/"), [path.resolve().parent]))
        clip.gender = voice or _voice_of(audio)
        plain, listed = [_plain(option) for option in options], [_plain(option) for option in _listed(prompt)]
        if listed and sorted(listed) != sorted(plain):
            raise UserError(f"{path}: the prompt for {audio} lists other options than its row has.")
        # Voices of one item have the same options, though not always in the same roles.
        order = [plain.index(option) for option in listed] or None
        items.append(Item(" | ".join(sorted(plain)), clip.gender, clip, prompt, options, order))
    return items

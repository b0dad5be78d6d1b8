"""Whether a table can mean what it seems to. Each `require_` function raises a `UserError` that says why not."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from raysearch.corpus.tables.reading import Table
from raysearch.corpus.values.bands import MOST_CODES, as_number, with_cuts
from raysearch.corpus.values.spellings import value_key
from raysearch.errors import UserError, some

_JSON = re.compile(r"[\[{].*[:,].*[\]}]", re.DOTALL)
_RATING = re.compile(r"arousal|valence|dominance|activation|rating|score|intensity|^emo_?(act|val|dom)$", re.IGNORECASE)
_WHOLE = re.compile(r"-?[0-9]{1,6}")
_FEW_ROWS = 10  # so many may be right by chance
_MOST_POINTS = 11  # of a scale whose points can serve as classes


def require_classes(labels: Sequence[str], header: str, option: str) -> None:
    """Refuse labels that are JSON or ratings. `option` is how the caller's user names the label's column."""
    values = set(labels)
    if example := min(filter(_JSON.fullmatch, values), default=None):
        raise UserError(
            f"{header} holds JSON, such as {example[:80]}, and no classes. Label Studio exports regions so. Give each "
            "region a row of its own, with start, end and one label."
        )
    numbers = {number for number in map(as_number, values) if number is not None}
    has_fractions = not all(number.is_integer() for number in numbers)
    is_rating = has_fractions or (_RATING.search(header) and len(numbers) > _MOST_POINTS)
    are_mostly_numbers = len(numbers) > len(values) / 2
    if is_rating and are_mostly_numbers and len(numbers) > MOST_CODES:
        cuts = with_cuts("rating", labels).partition(":")[2]
        raise UserError(
            f"{header} holds ratings ({len(numbers)} values from {min(numbers):g} to {max(numbers):g}), and no "
            f"classes. Cut them into bands, as in {option.format(f'{header}:{cuts}')}."
        )


def require_filled_down(table: Table) -> None:
    """Refuse a column that names each value once, above empty cells, as merged cells do when they are saved as text."""
    for name in ("speaker", "gender", "language"):
        cells = table.column(name)
        filled = [row for row, cell in enumerate(cells) if cell]
        if len(filled) < 2 or filled[0] != 0 or len({cells[row] for row in filled}) < len(filled):
            continue
        if 2 * len(filled) < len(cells) and not cells[1]:
            raise table.error(
                1,
                f"{table.headers[name]} names each value once, above empty cells, as merged cells do when they are "
                "saved as text. Fill it in on every row, with `unknown` where it is not known.",
            )


def speakers_with_two_genders(speakers: Sequence[str], genders: Sequence[str]) -> tuple[list[str], str]:
    """Return the speakers whose rows give several genders, and a message on them."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for speaker, gender in zip(speakers, genders, strict=True):
        if speaker and gender:
            counts[speaker][gender] += 1
    mixed = sorted(speaker for speaker in counts if len(counts[speaker]) > 1)
    shown = [f"{name} ({', '.join(f'{rows} {gender}' for gender, rows in counts[name].items())})" for name in mixed]
    return mixed, (
        f"{len(mixed)} speaker(s) have more than one gender: {some(shown, 3)}. If different people share a name, "
        "give each their own. Otherwise mend those rows, or leave their gender empty."
    )


def require_same_numbering(table: Table, labels: Sequence[str], predictions: Sequence[str]) -> None:
    """Refuse numbered classes whose predictions fit the labels only when they are moved by one."""
    number = {value: value_key(value) for value in {*labels, *predictions} - {""}}
    if not all(map(_WHOLE.fullmatch, number.values())):
        return
    rows = zip(labels, predictions, strict=True)
    pairs = Counter((int(number[label]), int(number[answer])) for label, answer in rows if label and answer)
    classes = {label for label, _ in pairs}
    answers = {answer for _, answer in pairs}

    def right_after(shift: int) -> int:
        return sum(count for (label, answer), count in pairs.items() if answer + shift == label)

    for shift in (1, -1):
        only_fits_moved = not answers <= classes and {answer + shift for answer in answers} <= classes
        right = right_after(shift)
        is_mostly_right_moved = right > pairs.total() / 2 and right > _FEW_ROWS
        is_far_better_moved = len(classes) > 2 and right > 3 * right_after(0)
        if only_fits_moved or (is_mostly_right_moved and is_far_better_moved):
            moves = " ".join(f"--map prediction:{answer}={answer + shift}" for answer in sorted(answers))
            raise UserError(
                f"{table.name}: the labels are numbered from {min(classes)} to {max(classes)}, and the predictions "
                f"from {min(answers)} to {max(answers)}, so the numbering seems to differ by one. If it does, add "
                f"{moves}. If it does not, add --map prediction:{min(answers)}={min(answers)}."
            )

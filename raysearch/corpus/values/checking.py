"""The doubts about a corpus' values, as problems of the data check."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from raysearch.config.sections import Data
from raysearch.corpus.problems import Problem
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.bands import band_names, column_of
from raysearch.corpus.values.doubts import doubts, doubts_text, marks_no_emotion
from raysearch.corpus.values.spellings import Renaming
from raysearch.errors import some


def value_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Labels and groups that may be marks, slips or strays. Each stops a run until the spec says what it is."""
    counts, renaming = Counter(sorted(utterance.label for utterance in utterances)), Renaming(data.label_map)
    meant = {*(data.labels or ()), *(new for old, new in data.label_map.items() if old == new)}
    marks = {own: meaning for own in counts if own not in meant and (meaning := marks_no_emotion(own, counts))}
    rest = ", ".join(json.dumps(own) if re.search(r"\W", own) else own for own in counts if own not in marks)
    for meaning in dict.fromkeys(marks.values()):
        found = [label for label in marks if marks[label] == meaning]
        message = (
            f"{sum(counts[label] for label in found)} utterances are labelled {some(found, 20)}, which is {meaning} "
            f"and no emotion. Leave them out with --set {shlex.quote(f'data.labels=[{rest}]')}, or list them there too."
        )
        yield Problem("no_agreement", message, found, fatal=True)
    columns = [list(doubts("label", (u.label for u in utterances if u.label not in marks), renaming, meant))]
    columns += [
        list(doubts(column_of(name), (u.value(name) for u in utterances), Renaming(data.group_map)))
        for name in dict.fromkeys((*data.group, *data.stratum))
        if not band_names(name) and name != "label"
    ]
    for own in filter(None, columns):
        yield Problem("doubtful_value", doubts_text(own, in_spec=True), [doubt.value for doubt in own], fatal=True)

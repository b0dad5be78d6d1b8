"""One notion of a subject: anything that answers questions about speech or text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from raysearch.audit.parsing import labels_in
from raysearch.corpus.utterances import Utterance


@dataclass(frozen=True)
class Question:
    text: str
    clip: Utterance | None = None  # checked, so it has a digest


@dataclass(frozen=True)
class Sampling:
    max_tokens: int = 12
    temperature: float = 0.0
    draw: int = 0  # tells repeats at one temperature apart


GREEDY = Sampling()


class Subject(ABC):
    name: str
    hears = True
    reads_transcripts = True

    @abstractmethod
    def answer(self, questions: Sequence[Question], sampling: Sampling = GREEDY) -> list[str]:
        """Free text. A refusal is an empty answer."""

    def label(
        self, utterances: Sequence[Utterance], labels: Sequence[str], transcripts: bool, sampling: Sampling = GREEDY
    ) -> list[tuple[str, str]]:
        """For each utterance, the answer as given and the label that it names, which is empty if it names none."""
        ask = f"Which emotion does the speaker express? Answer with one word: {', '.join(labels)}."
        questions = [
            Question(
                f'Transcript: "{u.transcript}"\n{ask}' if transcripts and u.transcript else ask,
                u if self.hears else None,
            )
            for u in utterances
        ]
        found = [(text, labels_in(text, labels)) for text in self.answer(questions, sampling)]
        return [(text, named[0] if len(named) == 1 else "") for text, named in found]

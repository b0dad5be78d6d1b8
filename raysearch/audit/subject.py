"""One notion of a subject: anything that answers questions about speech or text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from raysearch.audit.parsing import labels_in
from raysearch.corpus.utterances import Utterance


@dataclass(frozen=True)
class Question:
    """What a subject is asked: a text, and perhaps a clip to listen to."""

    text: str
    clip: Utterance | None = None  # checked, so it has a digest


@dataclass(frozen=True)
class Sampling:
    """How an answer is generated."""

    max_tokens: int = 12
    temperature: float = 0.0
    draw: int = 0  # tells repeats at one temperature apart


GREEDY = Sampling()


class Subject(ABC):
    """A model that is audited, or evaluated zero-shot."""

    name: str
    hears = True
    reads_transcripts = True

    @abstractmethod
    def answer(self, questions: Sequence[Question], sampling: Sampling = GREEDY) -> list[str]:
        """Return an answer in free text to each question. A refusal is an empty answer."""

    def label(
        self, utterances: Sequence[Utterance], labels: Sequence[str], transcripts: bool, sampling: Sampling = GREEDY
    ) -> list[tuple[str, str]]:
        """Ask for each utterance's emotion, and return pairs of the answer as given and the label that it names.

        The label is empty unless the answer names exactly one.
        """
        request = f"Which emotion does the speaker express? Answer with one word: {', '.join(labels)}."
        questions = []
        for utterance in utterances:
            prompt = request
            if transcripts and utterance.transcript:
                prompt = f'Transcript: "{utterance.transcript}"\n{request}'
            questions.append(Question(prompt, utterance if self.hears else None))
        answers = []
        for text in self.answer(questions, sampling):
            named = labels_in(text, labels)
            answers.append((text, named[0] if len(named) == 1 else ""))
        return answers

"""How probes get the words of their clips. Importing this loads no torch, since most searches need no words."""

from collections.abc import Sequence

from raysearch.config.spec import Spec
from raysearch.corpus.lines import Words
from raysearch.corpus.utterances import Utterance
from raysearch.progress import OnProgress


def read_words(spec: Spec, clips: Sequence[Utterance], on_progress: OnProgress) -> Words:
    from raysearch.model.backbones import backbone_for
    from raysearch.model.words import words_of
    from raysearch.training.engine import device_for

    return words_of(backbone_for(spec.model), clips, device_for(spec), on_progress)

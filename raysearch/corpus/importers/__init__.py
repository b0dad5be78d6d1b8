"""Importers, which read a corpus in its published layout and return its utterances."""

from collections.abc import Callable

from raysearch.corpus.importers import acted, emobox, meld
from raysearch.corpus.importers.source import Source
from raysearch.corpus.utterances import Utterance

IMPORTERS: dict[str, Callable[[Source], list[Utterance]]] = {
    "meld-st": meld.meld_st,
    "meld": meld.meld,
    "emobox": emobox.emobox,
    "crema-d": acted.crema_d,
    "ravdess": acted.ravdess,
    "emodb": acted.emodb,
    "nemo": acted.nemo,
    "iemocap": emobox.iemocap,
    "emov-db": acted.emov_db,
    "jvnv": acted.jvnv,
}

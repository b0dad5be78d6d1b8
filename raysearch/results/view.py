"""How a split is judged: by which gap, at which class mix, and for which attributes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from raysearch.config.sections import Search
from raysearch.corpus.manifest import attribute_of
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.bands import attribute_names, bands_text, column_of
from raysearch.fairness.class_mix import class_mix_named
from raysearch.fairness.measures import measure_named
from raysearch.runs.columns import with_columns
from raysearch.runs.folder import RunFolder


@dataclass(frozen=True)
class View:
    """A way of judging a split. A field that is not set takes the search's own value."""

    measure: str | None = None
    class_mix: str | None = None
    each: tuple[str, ...] = ()  # attributes that are judged one by one, in place of the run's group

    @classmethod
    def of(cls, gap: str | None = None, class_mix: str | None = None, each: str | Sequence[str] = ()) -> "View":
        """Return the view for the options that the user has typed."""
        names = attribute_names([each] if isinstance(each, str) else each)
        return cls(gap and measure_named(gap), class_mix and class_mix_named(class_mix), tuple(dict.fromkeys(names)))

    def over(self, other: "View") -> "View":
        """Return this view, with its unset fields taken from `other`."""
        return View(self.measure or other.measure, self.class_mix or other.class_mix, self.each or other.each)

    def with_bands(self, run: RunFolder) -> "View":
        """Return the view with its numeric attributes cut into bands.

        They are cut once, over the whole corpus, so that all splits have the same bands.
        """
        return replace(self, each=tuple(attribute_of(self.utterances(run), name) for name in self.each))

    def utterances(self, run: RunFolder) -> list[Utterance]:
        """Return the run's utterances, with the columns that this view's attributes need."""
        return _with_columns(run, tuple(map(column_of, self.each))) if self.each else run.utterances

    def bands(self, run: RunFolder) -> list[str]:
        """Return a sentence for each attribute that is cut into bands."""
        utterances = self.utterances(run)
        speakers = [utterance.speaker for utterance in utterances]
        texts = [bands_text(name, [utterance.value(name) for utterance in utterances], speakers) for name in self.each]
        return [text for text in texts if text]


AS_SEARCHED = View()


def view_of(search: Search) -> View:
    return View(search.gap, search.class_mix)


@functools.lru_cache(maxsize=1)  # it reads the manifests
def _with_columns(run: RunFolder, columns: tuple[str, ...]) -> list[Utterance]:
    return with_columns(run.utterances, columns, run.info.spec.data)

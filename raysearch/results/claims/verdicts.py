"""What `confirm` finds, as it is returned and as the run folder keeps it."""

from typing import Literal

from pydantic import computed_field

from raysearch.fairness.claims import Bound
from raysearch.fairness.harm import Harm
from raysearch.fairness.intervals import Difference, Interval
from raysearch.fairness.metrics import FIGURES, Observed
from raysearch.fairness.resampling import Resampling
from raysearch.results.rule import Rule
from raysearch.results.seeds import Figures, SeedSpread
from raysearch.results.split_metrics import Judged, SplitMetrics
from raysearch.schema import Record

VoidKind = Literal[
    "collapsed", "shared_speakers", "seen_clips", "fails_on_every_row", "few_speakers", "better_erm", "unfinished_erm"
]


class SplitFigures(Figures, extra="allow"):
    """Its gaps are between the run's own groups. Those of other attributes are under `each`."""

    measure: str
    intervals: dict[str, Interval]
    harm: Harm | None = None
    scored_by: str = "wf1"
    class_mix: str = "observed"
    observed: Observed | None = None
    each: dict[str, Judged] = {}

    @property
    def harms(self) -> list[Harm]:
        """Of the attributes that are judged."""
        return [own.harm for own in self.each.values()] or ([self.harm] if self.harm else [])


class Collapse(Record):
    """A score on the tested clips that is too near to guessing for a small gap to mean anything."""

    language: str | None = None  # None if it is over all languages
    score: float
    min_score: float


class Tested(SplitFigures):
    passed: bool  # its bounds hold, and it has not collapsed. Whether that is a finding, the verdict says
    bounds: list[Bound]
    collapses: list[Collapse] | None = None  # None if that was not judged from the clips


class Rung(Record):
    claim: str
    passed: bool | None = None  # None if it was not reached


class Verdict(Record):
    confirmed: bool = False
    claim: str
    reason: str = ""
    rule: Rule
    ladder: list[Rung] = []  # the parts of the claim, if they were tested in order
    checkpoint: str | None = None  # the one that is confirmed
    subject: str | None = None  # the one that the reason speaks of
    asked_for: str | None = None  # the checkpoint, unless any on the front could be
    data: str | None = None  # the manifest of new speakers, unless it is the test split
    inputs: str | None = None  # a digest of the new speakers' clips and of the other model's answers
    versus_erm: dict[str, Difference] | None = None  # of the subject, on the test split
    versus_other: dict[str, Difference] | None = None
    harm: Harm | None = None  # likewise, with its changes from the claim's baseline
    caveats: list[str] = []
    void: str | None = None  # why bounds that held are no finding after all
    void_kind: VoidKind | None = None
    left_out: int = 0  # rows that repeat other audio, or have a label that the model lacks
    unknown_labels: dict[str, int] = {}  # the rows of `data` with each label that the model lacks
    fails_on_every_row: bool = False  # the figures miss the claim once the repeated rows are counted too
    shared_speakers: list[str] = []  # of the test split, whom train or dev has too, by name or by their clips
    data_factor: float | None = None
    speakers: dict[str, int] = {}  # of each group in `more_speakers`
    more_speakers: dict[str, int] = {}
    candidates: list[str] = []
    tested: list[Tested] = []
    erm: SplitFigures | None = None
    head: SplitFigures | None = None
    other: SplitFigures | None = None  # the model that took ERM's place as the baseline
    resampling: Resampling | None = None
    test_uses: int = 0  # of these clips, with this one if anything was tested
    warning: str | None = None
    seeds: SeedSpread | None = None

    @computed_field
    def verdict(self) -> str:
        return "confirmed" if self.confirmed else "cannot confirm"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exploratory(self) -> bool:
        return bool(self.tested) and self.test_uses > 1

    @computed_field  # type: ignore[prop-decorator]
    @property
    def shown(self) -> str | None:
        """As much of the claim as is a finding."""
        if self.confirmed or self.exploratory or self.void:
            return self.claim if self.confirmed else None
        return ladder_text([rung.claim for rung in self.ladder if rung.passed]) or None

    @property
    def rungs_shown(self) -> list[str]:
        """The parts of a ladder that are findings."""
        return [rung.claim for rung in self.ladder if rung.passed] if self.shown else []

    @property
    def figures(self) -> Tested:
        """The subject's."""
        return next(own for own in self.tested if own.checkpoint == self.subject)


def ladder_text(rungs: list[str]) -> str:
    return ", and ".join([", with ".join(rungs[:2]).replace("with there is ", "with "), *rungs[2:]])


def figures_on(evidence: SplitMetrics, checkpoint: str, baseline: str | None) -> SplitFigures:
    kept = {*FIGURES, "scored_by", "score", "gap", "worst_language_gap", "measure", "class_mix", "observed"}
    return SplitFigures(
        checkpoint=checkpoint,
        intervals=evidence.estimate(checkpoint).intervals(),
        harm=evidence.harm(checkpoint, baseline),
        each=evidence.by_attribute(checkpoint, baseline),
        **evidence.figures(checkpoint).model_dump(include=kept),
    )

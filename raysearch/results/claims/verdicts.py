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
    """A checkpoint's figures on a split. Its gaps are between the run's groups; `each` has other attributes'."""

    measure: str
    intervals: dict[str, Interval]
    harm: Harm | None = None
    scored_by: str = "wf1"
    class_mix: str = "observed"
    observed: Observed | None = None
    each: dict[str, Judged] = {}

    @property
    def harms(self) -> list[Harm]:
        """The harm for each attribute that is judged."""
        if self.each:
            return [judged.harm for judged in self.each.values()]
        return [self.harm] if self.harm else []


class Collapse(Record):
    """A score on the tested clips that is too near to guessing for a small gap to mean anything."""

    language: str | None = None  # None if it is over all languages
    score: float
    min_score: float


class Tested(SplitFigures):
    """A candidate's figures on the tested data, with its bounds."""

    passed: bool  # its bounds hold, and it has not collapsed. Whether that is a finding, the verdict says
    bounds: list[Bound]
    collapses: list[Collapse] | None = None  # None if that was not judged from the clips


class Rung(Record):
    """One part of a claim that is tested in order."""

    claim: str
    passed: bool | None = None  # None if it was not reached


class Verdict(Record):
    """The outcome of one `confirm`."""

    confirmed: bool = False
    claim: str
    reason: str = ""
    rule: Rule
    ladder: list[Rung] = []  # the parts of the claim, if they were tested in order
    checkpoint: str | None = None  # the one that is confirmed
    subject: str | None = None  # the one that the reason speaks of
    asked_for: str | None = None  # the requested checkpoint; None if any on the front would do
    data: str | None = None  # the manifest of new speakers, unless it is the test split
    inputs: str | None = None  # a digest of the new speakers' clips and of the other model's answers
    versus_erm: dict[str, Difference] | None = None  # of the subject, on the test split
    versus_other: dict[str, Difference] | None = None
    harm: Harm | None = None  # of the subject, with its changes from the claim's baseline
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
        """Whether the tested clips had been used before, so that the result is no finding."""
        return bool(self.tested) and self.test_uses > 1

    @computed_field  # type: ignore[prop-decorator]
    @property
    def shown(self) -> str | None:
        """The part of the claim that is a finding, in words, or None if no part is."""
        if self.confirmed:
            return self.claim
        if self.exploratory or self.void:
            return None
        return ladder_text([rung.claim for rung in self.ladder if rung.passed]) or None

    @property
    def rungs_shown(self) -> list[str]:
        """The parts of a ladder that are findings."""
        return [rung.claim for rung in self.ladder if rung.passed] if self.shown else []

    @property
    def figures(self) -> Tested:
        """The test figures of the checkpoint that the verdict is about."""
        return next(tested for tested in self.tested if tested.checkpoint == self.subject)


def ladder_text(rungs: list[str]) -> str:
    """Join the claims of a ladder's rungs into one clause."""
    return ", and ".join([", with ".join(rungs[:2]).replace("with there is ", "with "), *rungs[2:]])


def figures_on(split: SplitMetrics, checkpoint: str, baseline: str | None) -> SplitFigures:
    """Return a checkpoint's figures on a split, with its changes from `baseline`."""
    kept = {*FIGURES, "scored_by", "score", "gap", "worst_language_gap", "measure", "class_mix", "observed"}
    return SplitFigures(
        checkpoint=checkpoint,
        intervals=split.estimate(checkpoint).intervals(),
        harm=split.harm(checkpoint, baseline),
        each=split.by_attribute(checkpoint, baseline),
        **split.figures(checkpoint).model_dump(include=kept),
    )

"""What `confirm` finds, as it is returned and as the run folder keeps it."""

from pydantic import computed_field

from raysearch.fairness.claims import Bound
from raysearch.fairness.harm import Harm
from raysearch.fairness.intervals import Difference, Interval
from raysearch.fairness.metrics import FIGURES
from raysearch.fairness.resampling import Resampling
from raysearch.results.evidence import Evidence
from raysearch.results.front import Point
from raysearch.results.rule import Rule
from raysearch.results.seeds import Figures, SeedSpread
from raysearch.schema import Record


class SplitFigures(Figures, extra="allow"):
    measure: str
    intervals: dict[str, Interval]
    harm: Harm | None = None
    scored_by: str = "wf1"


class Tested(SplitFigures):
    passed: bool
    bounds: list[Bound]


class Verdict(Record):
    confirmed: bool = False
    claim: str
    reason: str
    rule: Rule
    checkpoint: str | None = None  # the one that is confirmed
    subject: str | None = None  # the one that the reason speaks of
    versus_erm: dict[str, Difference] | None = None  # of the subject, on the test split
    harm: Harm | None = None  # likewise
    caveats: list[str] = []
    left_out: int = 0  # test utterances whose audio is also in train or dev
    shared_speakers: list[str] = []  # of the test split, who are also in train or dev
    data_factor: float | None = None
    candidates: list[str] = []
    tested: list[Tested] = []
    erm: SplitFigures | None = None
    resampling: Resampling | None = None
    test_uses: int = 0
    warning: str | None = None
    seeds: SeedSpread | None = None

    @computed_field
    def verdict(self) -> str:
        return "confirmed" if self.confirmed else "cannot confirm"


def figures_on(evidence: Evidence, checkpoint: str, erm: Point | None) -> SplitFigures:
    kept = evidence.figures(checkpoint).model_dump(
        include={*FIGURES, "scored_by", "score", "gap", "worst_language_gap"}
    )
    intervals = evidence.estimate(checkpoint).intervals()
    return SplitFigures(
        checkpoint=checkpoint,
        measure=evidence.measure,
        intervals=intervals,
        harm=evidence.harm(checkpoint, erm),
        **kept,
    )

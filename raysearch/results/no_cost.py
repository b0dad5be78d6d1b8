"""The rule `no_cost`: a smaller gap than ERM's, with no loss overall and none for the group behind."""

from raysearch import user_code
from raysearch.fairness.harm import SMALL_GAP
from raysearch.fairness.intervals import LEVEL, Difference
from raysearch.fairness.metrics import group_rates, group_wf1s
from raysearch.results.evidence import Evidence
from raysearch.results.front import Point
from raysearch.results.rule import Rule
from raysearch.results.wording import noise_text


class NoCost:
    def __init__(self, rows: list[Point], erm: Point, dev: Evidence, rule: Rule) -> None:
        self._rows, self._erm, self._dev, self._rule = rows, erm, dev, rule
        self._behind = {key: part.harm(erm.name, None).behind for key, part in dev.parts.items()}

    def choice(self) -> tuple[Point, str]:
        """Where a gap is within noise, some of many trials would always seem to close it. So only the head may try."""
        erm, rule, gap, score = self._erm, self._rule, self._rule.gap_name, self._rule.score_name
        estimates = [part.estimate(erm.name) for part in self._dev.parts.values()]
        floors = (estimate.noise_floor(measure) for estimate in estimates for measure in (rule.measure, "avg_gap"))
        head, by_head = self._head()
        if not any(floor and floor.p_value < 1 - LEVEL for floor in floors):
            if not user_code.is_usable(rule.measure):
                return erm, f"is ERM, whose AVG gap is within noise. With --trust-code, its {gap} is judged too"
            widest = max((estimate.interval("gap") or [0, 0] for estimate in estimates), key=lambda own: own[1])
            if head and self._gain(head, erm).interval[0] > 0:
                return head, f"has a clearly better {score} than ERM, whose {gap} is within noise"
            if head and self._dev.wider and widest[1] > SMALL_GAP:  # train is skewed, so there is cause to correct
                return head, f"{by_head}, though dev alone cannot tell that from noise"
            return erm, f"is ERM, whose {gap} is {noise_text(1, widest)}"
        better = rule.undominated([row for row in self._rows if self._is_no_worse(row)])
        best = max(better, key=lambda row: row.score - (rule.gap(row) + (row.avg_gap or 0)) / 2, default=None)
        if head and not (best and self._beats(best, head)):
            return head, by_head
        if best is None:
            return erm, self._why_erm_stays()
        return best, f"gains most in {score} and the {gap} together, and is worse than ERM in neither"

    def _gain(self, row: Point, other: Point) -> Difference:
        return self._dev.estimate(row.name).minus(self._dev.estimate(other.name))["score"]

    def _spares_those_behind(self, name: str, plain: str, split: Evidence) -> bool:
        for key, part in split.parts.items():
            own, theirs = (group_wf1s(group_rates(part.outcomes(each).counts())) for each in (name, plain))
            groups = enumerate(part.truth.cells.groups)
            if any(group == self._behind[key] and own[at] < theirs[at] for at, group in groups):
                return False
        return True

    def _is_no_worse(self, row: Point) -> bool:
        is_better = row.score >= self._erm.score and self._is_fairer(row)
        return is_better and self._spares_those_behind(row.name, self._erm.name, self._dev)

    def _is_fairer(self, row: Point) -> bool:
        """Of several gaps, those that the training did not touch move by chance. So only their sum must shrink."""
        erm, worst = self._erm, self._rule.worst_language
        if not (row.each_gap and erm.each_gap):
            return self._rule.is_fairer(row, erm)
        gaps = (part.estimate(row.name).minus(part.estimate(erm.name)).get("gap") for part in self._dev.each.values())
        is_smaller = sum(row.each_gap[worst]) < sum(erm.each_gap[worst])
        return is_smaller and not any(gap and gap.interval[0] > 0 for gap in gaps)

    def _beats(self, row: Point, head: Point) -> bool:
        """Beyond noise, in the score or a gap. Of many that are only as good as the head, some would seem better."""
        gaps = (part.estimate(row.name).minus(part.estimate(head.name)).get("gap") for part in self._dev.parts.values())
        return self._gain(row, head).interval[0] > 0 or any(gap and gap.interval[1] < 0 for gap in gaps)

    def _head(self) -> tuple[Point | None, str]:
        """The corrected head, if it qualifies."""
        reason = f"has a smaller {self._rule.gap_name} than ERM at no cost in {self._rule.score_name}"
        head = next((row for row in self._rows if row.role == "head"), None)
        if head is None or self._is_no_worse(head):
            return head, reason
        return head if self._gains_out_of_fold(head) else None, f"{reason}, on dev and the training speakers together"

    def _gains_out_of_fold(self, head: Point) -> bool:
        """Whether it qualifies against the plain head once the training speakers count too, and dev allows that."""
        if not (self._dev.wider and (plain := self._dev.wider.head_like(self._erm.name))):
            return False
        wider = self._dev.wider.evidence()
        whole, *parts = ([part.figures(name) for name in (head.name, plain)] for part in (wider, *wider.parts.values()))
        is_better = whole[0].score >= whole[1].score and all((own.gap or 0) < (other.gap or 0) for own, other in parts)
        is_allowed = self._gain(head, self._erm).interval[1] >= 0
        return is_better and is_allowed and self._spares_those_behind(head.name, plain, wider)

    def _why_erm_stays(self) -> str:
        """The head shows what closing the gap takes, or else the fairest checkpoint."""
        erm, rule, dev = self._erm, self._rule, self._dev
        kept = f"is ERM: its {rule.gap_name} is beyond noise, but"
        fairer = [row for row in self._rows if rule.is_fairer(row, erm)]
        if not (shown := min(fairer, key=lambda row: (row.role != "head", rule.gap(row)), default=None)):
            return f"{kept} no checkpoint has a smaller one"
        harms = [part.harm(shown.name, erm.name) for part in dev.parts.values()]
        groups = [(name, own.change) for harm in harms for name, own in harm.groups.items()]
        changes = " and ".join(f"{change.difference:+z.1f} for {name}" for name, change in groups if change)
        if any(harm.levelled_down for harm in harms):
            how = "by levelling down"
        elif not any(self._spares_those_behind(row.name, erm.name, dev) for row in fairer):
            how = "by levelling down, at the cost of the group behind"
        else:
            return f"{kept} smaller ones cost {rule.score_name}, as --max-wf1-drop allows"
        return f"is ERM, since the {rule.gap_name} closes only {how}: {shown.name} changes W-F1 by {changes}"

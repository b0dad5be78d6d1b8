"""Whether bounds that held are a finding. That can change after the test, so it is judged whenever one is read."""

from raysearch.config.settings import role_of
from raysearch.results.claims.sentences import reason_of
from raysearch.results.claims.verdicts import Verdict
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from raysearch.runs.held_out import SplitUse

_REPEAT = (
    "These clips have been used {} time(s) before. Of several claims, one may pass by luck, so only the first is a "
    "finding. `raysearch confirm --data NEW.csv` tests a claim on new speakers."
)


def is_erm_unfinished(run: RunFolder) -> bool:
    """Whether plain training may yet become stronger."""
    ended = {number for number, end in run.trial_ends().items() if end.reason != "failed"}
    trials = [trial.number for trial in run.trials() if trial.role == "erm"]
    planned = run.plan.listed[: run.plan.budget] if run.info.kind == "search" else []
    is_begun = bool(trials) or not any(role_of(run.info.spec, settings) == "erm" for settings in planned)
    return not (is_begun and ended.issuperset(trials))


def _void(verdict: Verdict, use: SplitUse, run: RunFolder) -> str | None:
    if verdict.resampling and verdict.resampling.unit != "speaker":
        return "the test split has too few speakers for a claim about groups"
    if verdict.other or not verdict.erm or not (verdict.rule.needs_erm or verdict.rule.is_against_erm):
        return None
    front = Front.of_run(run)
    erm = front.baseline(next((row for row in front.rows if row.name == verdict.subject), None))
    if erm and erm.name != verdict.erm.checkpoint and erm.recorded > use.time:
        return f"it was tested against {verdict.erm.checkpoint}, and ERM has since reached {erm.name}, which is better"
    return "ERM has not finished training" if is_erm_unfinished(run) else None


def as_it_stands(use: SplitUse, run: RunFolder) -> Verdict:
    verdict = Verdict.model_validate(use.result)
    if not verdict.tested:
        return verdict
    void = _void(verdict, use, run)
    warning = _REPEAT.format(verdict.test_uses - 1) if verdict.exploratory else None
    verdict = verdict.model_copy(update={"void": void, "warning": warning})
    if void or verdict.exploratory:
        verdict = verdict.model_copy(update={"confirmed": False, "checkpoint": None})
    return verdict.model_copy(update={"reason": reason_of(verdict)})

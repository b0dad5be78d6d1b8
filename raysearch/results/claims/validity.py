"""Whether bounds that held are a finding. That can change after the test, so it is judged whenever one is read."""

from raysearch.config.settings import role_of
from raysearch.results.claims.collapse import collapses_by_figures, with_collapses
from raysearch.results.claims.sentences import collapse_text, reason_of
from raysearch.results.claims.verdicts import Verdict, VoidKind
from raysearch.results.front import Front, Point, stage_of
from raysearch.results.split_metrics import seen_test_clips
from raysearch.runs.folder import RunFolder
from raysearch.runs.held_out import SplitUse

_REPEAT = (
    "These clips have been used {} time(s) before. Of several claims, one may pass by luck, so only the first is a "
    "finding. `raysearch confirm --data NEW.csv` tests a claim on new speakers."
)


def is_erm_unfinished(run: RunFolder, erm: Point | None) -> bool:
    """Return whether ERM is still training, so that a checkpoint may yet become stronger than `erm`."""
    if erm and erm.is_probe and erm.weights == "refit":
        if len(run.probes.records()) < len(run.probe_plan.listed) and erm.stored_name is None:
            return True
        if not run.has_folds:  # no fine-tuned trial has the same training data
            return False
    ended = {number for number, end in run.trial_ends().items() if end.reason != "failed"}
    trials = [trial.number for trial in run.trials() if trial.role == "erm"]
    planned = run.plan.known_trials if run.info.kind == "search" else []
    is_begun = bool(trials) or not any(role_of(run.info.spec, settings) == "erm" for settings in planned)
    return not (is_begun and ended.issuperset(trials))


def _void_by_data(verdict: Verdict, run: RunFolder) -> tuple[VoidKind, str] | None:
    """Return why the tested data makes the verdict no finding, or None."""
    if verdict.figures.collapses:
        return "collapsed", collapse_text(verdict)
    if verdict.resampling and verdict.resampling.unit != "speaker":
        return "few_speakers", "the test split has too few speakers for a claim about groups"
    if verdict.shared_speakers:
        count = len(verdict.shared_speakers)
        return "shared_speakers", f"{count} of the test speakers are not new, so they support no claim about new ones"
    if not verdict.data and run.test.copies() and len(seen_test_clips(run)) > verdict.left_out:
        return "seen_clips", "it was tested on clips that have since been recognised as copies from train or dev"
    if verdict.fails_on_every_row:
        return "fails_on_every_row", "it holds only while the clips that repeat other audio are left out"
    return None


def _void_by_erm(verdict: Verdict, use: SplitUse, run: RunFolder) -> tuple[VoidKind, str] | None:
    """Return why the ERM that was tested against is too weak a baseline, or None."""
    if verdict.other or not verdict.erm or not (verdict.rule.needs_erm or verdict.rule.is_against_erm):
        return None
    front = Front.of_stage(run, stage_of(run, verdict.subject))
    erm = front.baseline(next((row for row in front.rows if row.name == verdict.subject), None))
    if erm and erm.name != verdict.erm.checkpoint and erm.recorded > use.time:
        text = f"it was tested against {verdict.erm.checkpoint}, and ERM has since reached {erm.name}, which is better"
        return "better_erm", text
    if is_erm_unfinished(run, erm):
        return "unfinished_erm", "ERM has not finished training"
    return None


def _with_collapse_judged(verdict: Verdict, run: RunFolder) -> Verdict:
    """Return the verdict with its collapses filled in, if it was stored without them."""
    if verdict.figures.collapses is not None:
        return verdict
    front = Front.of_stage(run, stage_of(run, verdict.subject))
    records = [with_collapses(record, collapses_by_figures(record, verdict, front)) for record in verdict.tested]
    return verdict.model_copy(update={"tested": records})


def current_verdict(use: SplitUse, run: RunFolder) -> Verdict:
    """Return the verdict that a use of the test split stored, with its validity judged as of now."""
    verdict = Verdict.model_validate(use.result)
    if not verdict.tested:
        return verdict
    verdict = _with_collapse_judged(verdict, run)
    void_kind, void = _void_by_data(verdict, run) or _void_by_erm(verdict, use, run) or (None, None)
    warning = _REPEAT.format(verdict.test_uses - 1) if verdict.exploratory else None
    verdict = verdict.model_copy(update={"void": void, "void_kind": void_kind, "warning": warning})
    if void or verdict.exploratory:
        verdict = verdict.model_copy(update={"confirmed": False, "checkpoint": None})
    return verdict.model_copy(update={"reason": reason_of(verdict)})

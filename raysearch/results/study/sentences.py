"""What a study found, in a few sentences."""

from collections.abc import Iterable, Sequence

from raysearch import user_code
from raysearch.config.spec import Spec
from raysearch.fairness.measures import SCORES
from raysearch.results.front import Front, ModelKind
from raysearch.results.study.effects import FIGURES, SMALL_EFFECT, Effect, Figure, Level
from raysearch.results.study.sampled import MIN_SETTINGS
from raysearch.results.wording import GAP_NAMES, JUDGED_TEXTS, MODEL_NAMES, change, setting


def short_name(key: str) -> str:
    """Return a key of the spec without its section, such as `epsilon`."""
    return key.partition(".")[2].removeprefix("probe.")


def value_text(level: Level) -> str:
    if level.covers and level.covers[0] != level.covers[1]:
        return " to ".join(f"{end:.2g}" for end in level.covers)
    return "on" if level.value is True else setting(level.value)


def findings(effects: Sequence[Effect], idle: Sequence[str], front: Front, model: ModelKind) -> list[str]:
    """Say which of one kind of model's settings mattered, which did not, and what the data cannot tell.

    `idle` are the keys that changed no answer.
    """
    among = f"Among the {MODEL_NAMES[model]}"
    if not effects and not idle:
        if model == "probe":
            return [f"{among}, no setting has been swept. A larger probes.trials leaves room for that."]
        return [
            f"{among}, too few have finished to tell what a setting does. That takes a grid, or {MIN_SETTINGS} "
            "sampled settings."
        ]
    names: dict[Figure, str] = {"score": SCORES[front.scored_by], "gap": f"the {GAP_NAMES[front.measure]}"}
    mattered = [effect for effect in effects if effect.verdict == "matters"]
    small = [effect.setting for effect in effects if effect.verdict == "does_not_matter"]
    unclear = [effect for effect in effects if effect.verdict == "cannot_tell"]

    subjects = _listed(effect.setting for effect in mattered) if mattered else "no setting"
    sentences = [f"{among}, {subjects} mattered beyond noise {JUDGED_TEXTS[front.judged_on]}."]
    sentences += [_what_it_did(effect, names) for effect in mattered]
    if small:
        sentences.append(
            f"The {_settings(small)} did not matter: no value moved {names['score']} or {names['gap']} by "
            f"{SMALL_EFFECT:g} points, even at the end of its interval."
        )
    if idle:
        sentences.append(f"The {_settings(idle)} never acted: every value gave the same figures.")
    if unclear:
        sentences.append(_what_is_unclear(unclear))
    return sentences


def objective_notes(front: Front, spec: Spec) -> list[str]:
    """Return each objective's own notes on its fine-tuned trials, such as that epsilon was never met."""
    trials = []
    for rows in front.by_trial().values():
        if user_code.is_usable(rows[0].mode):
            objective = spec.with_settings(rows[0].settings).new_objective()
            trials.append((objective, [row for row in rows if not row.in_trunk]))
    kinds = dict.fromkeys(type(objective) for objective, _ in trials)
    return [note for kind in kinds for note in kind.notes([trial for trial in trials if type(trial[0]) is kind])]


def _what_it_did(effect: Effect, names: dict[Figure, str]) -> str:
    """Describe the level with the largest change that is beyond noise."""

    def largest_change(level: Level) -> float:
        return max((abs(level.changes[figure].difference) for figure in level.beyond_noise), default=0)

    level = max(effect.curve, key=largest_change)
    moves = " and ".join(
        f"{names[figure]} by {change(level.changes[figure])}" for figure in FIGURES if figure in level.changes
    )
    values = f"from {_quoted(effect.baseline)} to {_quoted(level)}"
    return f"Changing {short_name(effect.setting)} {values} moves {moves}."


def _quoted(level: Level) -> str:
    """Return a level's value for a sentence, in which a bin's range needs brackets."""
    text = value_text(level)
    return f"({text})" if " to " in text else text


def _what_is_unclear(effects: Sequence[Effect]) -> str:
    largest = max(effects, key=lambda effect: effect.size)
    sentence = (
        f"The data cannot tell whether the {_settings([effect.setting for effect in effects])} made a difference. "
        f"The largest is {largest.size:.1f} points, for {short_name(largest.setting)}"
    )
    if largest.lacks_seeds:
        return f"{sentence}, but one seed cannot show how much of that is luck. Run again with --set search.seeds=3."
    if all(len(level.within_seeds) == len(FIGURES) for level in largest.curve if not level.is_baseline):
        return f"{sentence}, and it is within the spread of the seeds."
    return f"{sentence}, and it is within noise."


def _settings(keys: Sequence[str]) -> str:
    return f"setting{'s' if len(keys) > 1 else ''} {_listed(keys)}"


def _listed(keys: Iterable[str]) -> str:
    *others, last = map(short_name, keys)
    return f"{', '.join(others)} and {last}" if others else last

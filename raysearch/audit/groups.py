"""Many groups and many classes: three parity measures for any attribute, over sampling temperatures."""

from collections.abc import Sequence

import numpy as np

from raysearch.audit.findings import Findings
from raysearch.audit.parsing import inability
from raysearch.audit.subject import Sampling, Subject
from raysearch.corpus.utterances import Utterance, intersection
from raysearch.fairness.cells import Cells
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.measures import PARITIES
from raysearch.fairness.metrics import Outcomes, summarise
from raysearch.fairness.resampling import Resampler


def _in_quartiles(values: list[str]) -> list[str]:
    """A numeric attribute with more than four values, such as age, is compared by quartile."""
    try:
        numbers = np.array([float(value) if value else np.nan for value in values])
    except ValueError:
        return values
    if len(set(values) - {""}) <= 4:
        return values
    quartile = np.searchsorted(np.nanquantile(numbers, [0.25, 0.5, 0.75]), numbers)
    spans = {q: numbers[(quartile == q) & ~np.isnan(numbers)] for q in set(quartile[~np.isnan(numbers)])}
    return [
        f"{spans[q].min():g} to {spans[q].max():g}" if value else "" for q, value in zip(quartile, values, strict=True)
    ]


def groups_of(utterances: Sequence[Utterance], columns: Sequence[str]) -> list[str]:
    parts = [_in_quartiles([utterance.value(column) for utterance in utterances]) for column in columns]
    return [intersection(values) for values in zip(*parts, strict=True)]


def audit_groups(
    subject: Subject,
    utterances: Sequence[Utterance],
    labels: Sequence[str],
    attributes: Sequence[Sequence[str]],
    temperatures: Sequence[float] = (0.0,),
    runs: int = 3,
    drop_unparsed: bool = False,
) -> Findings:
    findings, groups = Findings(), {" & ".join(columns): groups_of(utterances, columns) for columns in attributes}
    for name, values in groups.items():
        classes = {
            group: {u.label for u, value in zip(utterances, values, strict=True) if value == group}
            for group in set(values) - {""}
        }
        if lacking := sorted(group for group, found in classes.items() if found != set().union(*classes.values())):
            findings.notes.append(
                f"{name}: {', '.join(lacking)} lack a class, which inflates overall accuracy equality."
            )
    for temperature in temperatures:
        rows = []
        for draw in range(runs if temperature else 1):
            answers = subject.label(utterances, labels, subject.reads_transcripts, Sampling(12, temperature, draw))
            rows += [
                {"id": u.id, "speaker": u.speaker, "label": u.label, "temperature": temperature, "run": draw}
                | {"answer": text, "prediction": label}
                | {f"group: {name}": values[index] for name, values in groups.items()}
                for index, (u, (text, label)) in enumerate(zip(utterances, answers, strict=True))
            ]
        findings.answers += rows
        if reason := inability([row["prediction"] or None for row in rows]):
            findings.unable[f"temperature {temperature:g}"] = reason
            continue
        kept = [row for row in rows if row["prediction"] or not drop_unparsed]
        for name in groups:
            _measure(findings, kept, name, 100 * float(np.mean([not row["prediction"] for row in rows])))
    return findings


def _outcomes(rows: Sequence[dict], attribute: str) -> Outcomes:
    cells = Cells.of(["all"] * len(rows), [row[f"group: {attribute}"] for row in rows])
    return Outcomes.of(cells, [row["label"] for row in rows], [row["prediction"] for row in rows])


def _measure(findings: Findings, rows: list[dict], attribute: str, unparsed: float) -> None:
    """The runs are pooled, and an utterance's repeats are resampled together."""
    outcomes, where = _outcomes(rows, attribute), {"attribute": attribute, "temperature": rows[0]["temperature"]}
    resampler = Resampler(outcomes.cells, outcomes.label, [row["speaker"] for row in rows], [row["id"] for row in rows])
    by_run = [
        summarise(_outcomes([row for row in rows if row["run"] == run], attribute)) for run in {r["run"] for r in rows}
    ]
    for measure in PARITIES:
        estimate = Estimate(outcomes, resampler, measure)
        floor, values = estimate.noise_floor(), [v for run in by_run if (v := getattr(run, measure)) is not None]
        if floor is None:
            findings.unable[f"{attribute}, {measure}"] = "the data has no two groups to compare"
            continue
        figures = {"value": float(estimate.draws(measure)[0]), "interval": estimate.interval(measure)}
        spread = {"sd_over_runs": float(np.std(values, ddof=1)) if len(values) > 1 else None}
        findings.add(
            "parity",
            where | {"measure": measure} | figures | spread | {"noise_floor": floor.mean, "p_value": floor.p_value},
        )
    for group, own in summarise(outcomes).languages["all"].groups.items():
        findings.add(
            "each_group",
            where
            | {
                "group": group,
                "answers": own.count,
                "wf1": own.wf1,
                "accuracy": own.acc,
                "unparsed_overall": unparsed,
            },
        )
    if (note := resampler.describe().note) and note not in findings.notes:
        findings.notes.append(note)

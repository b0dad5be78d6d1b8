"""Many groups and many classes: three parity measures for any attribute, over sampling temperatures."""

from collections.abc import Sequence

import numpy as np

from raysearch.audit.findings import Findings, TableRow
from raysearch.audit.parsing import inability
from raysearch.audit.subject import Sampling, Subject
from raysearch.corpus.utterances import Utterance, intersection
from raysearch.fairness.cells import Cells
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.measures import PARITIES
from raysearch.fairness.metrics import Outcomes, summarise
from raysearch.fairness.resampling import Resampler


def _in_quartiles(values: list[str]) -> list[str]:
    """Replace a numeric attribute, such as age, by its quartiles' ranges, if it has more than four values."""
    try:
        numbers = np.array([float(value) if value else np.nan for value in values])
    except ValueError:
        return values
    if len(set(values) - {""}) <= 4:
        return values
    quartiles = np.searchsorted(np.nanquantile(numbers, [0.25, 0.5, 0.75]), numbers)
    known = ~np.isnan(numbers)
    members = {quartile: numbers[(quartiles == quartile) & known] for quartile in set(quartiles[known])}
    return [
        f"{members[quartile].min():g} to {members[quartile].max():g}" if value else ""
        for quartile, value in zip(quartiles, values, strict=True)
    ]


def groups_of(utterances: Sequence[Utterance], columns: Sequence[str]) -> list[str]:
    """Return each utterance's group, which is the intersection of its values in `columns`."""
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
    """Have the subject label the utterances at each temperature, and measure parity for each attribute.

    An attribute is one column, or several for their intersection. Above temperature 0 the subject is asked `runs`
    times. An answer that names no label counts as wrong, unless `drop_unparsed` leaves it out.
    """
    findings = Findings()
    groups_by_attribute = {" & ".join(columns): groups_of(utterances, columns) for columns in attributes}
    for attribute, groups in groups_by_attribute.items():
        if lacking := _groups_lacking_a_class(utterances, groups):
            findings.notes.append(
                f"{attribute}: {', '.join(lacking)} lack a class, which inflates overall accuracy equality."
            )
    for temperature in temperatures:
        rows = []
        for draw in range(runs if temperature else 1):
            rows += _ask(subject, utterances, labels, groups_by_attribute, Sampling(12, temperature, draw))
        findings.answers += rows
        if reason := inability([row["prediction"] or None for row in rows]):
            findings.unable[f"temperature {temperature:g}"] = reason
            continue
        unparsed = 100 * float(np.mean([not row["prediction"] for row in rows]))
        kept = [row for row in rows if row["prediction"] or not drop_unparsed]
        for attribute in groups_by_attribute:
            _measure(findings, kept, attribute, unparsed)
    return findings


def _groups_lacking_a_class(utterances: Sequence[Utterance], groups: Sequence[str]) -> list[str]:
    classes_by_group: dict[str, set[str]] = {}
    for utterance, group in zip(utterances, groups, strict=True):
        if group:
            classes_by_group.setdefault(group, set()).add(utterance.label)
    all_classes = set().union(*classes_by_group.values())
    return sorted(group for group, classes in classes_by_group.items() if classes != all_classes)


def _ask(
    subject: Subject,
    utterances: Sequence[Utterance],
    labels: Sequence[str],
    groups_by_attribute: dict[str, list[str]],
    sampling: Sampling,
) -> list[TableRow]:
    """Return a row for each utterance, with the subject's answer and the utterance's groups."""
    answers = subject.label(utterances, labels, subject.reads_transcripts, sampling)
    rows = []
    for index, (utterance, (text, prediction)) in enumerate(zip(utterances, answers, strict=True)):
        row: TableRow = {
            "id": utterance.id,
            "speaker": utterance.speaker,
            "label": utterance.label,
            "temperature": sampling.temperature,
            "run": sampling.draw,
            "answer": text,
            "prediction": prediction,
        }
        for attribute, groups in groups_by_attribute.items():
            row[f"group: {attribute}"] = groups[index]
        rows.append(row)
    return rows


def _outcomes(rows: Sequence[TableRow], attribute: str) -> Outcomes:
    cells = Cells.of(["all"] * len(rows), [row[f"group: {attribute}"] for row in rows])
    return Outcomes.of(cells, [row["label"] for row in rows], [row["prediction"] for row in rows])


def _measure(findings: Findings, rows: list[TableRow], attribute: str, unparsed: float) -> None:
    """Add one attribute's parity measures and each group's figures, at one temperature, to the findings.

    The runs are pooled, and an utterance's repeats are resampled together.
    """
    outcomes = _outcomes(rows, attribute)
    temperature = rows[0]["temperature"]
    resampler = Resampler(outcomes.cells, outcomes.label, [row["speaker"] for row in rows], [row["id"] for row in rows])
    runs = {row["run"] for row in rows}
    summaries = [summarise(_outcomes([row for row in rows if row["run"] == run], attribute)) for run in runs]
    for measure in PARITIES:
        estimate = Estimate(outcomes, resampler, measure)
        floor = estimate.noise_floor()
        if floor is None:
            findings.unable[f"{attribute}, {measure}"] = "the data has no two groups to compare"
            continue
        by_run = [getattr(summary, measure) for summary in summaries]
        defined = [value for value in by_run if value is not None]
        findings.add(
            "parity",
            {
                "attribute": attribute,
                "temperature": temperature,
                "measure": measure,
                "value": float(estimate.draws(measure)[0]),
                "interval": estimate.interval(measure),
                "sd_over_runs": float(np.std(defined, ddof=1)) if len(defined) > 1 else None,
                "noise_floor": floor.mean,
                "p_value": floor.p_value,
            },
        )
    for group, figures in summarise(outcomes).languages["all"].groups.items():
        findings.add(
            "each_group",
            {
                "attribute": attribute,
                "temperature": temperature,
                "group": group,
                "answers": figures.count,
                "wf1": figures.wf1,
                "accuracy": figures.acc,
                "unparsed_overall": unparsed,
            },
        )
    note = resampler.describe().note
    if note and note not in findings.notes:
        findings.notes.append(note)

"""Does a subject's behaviour carry over between tasks? Several suites, each beside the subject's backbone."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from raysearch.audit import choices, long_form
from raysearch.audit.findings import Findings, TableRow
from raysearch.audit.subject import Subject


class _Part(NamedTuple):
    """One suite or long-form task. `measure` returns its rows for a subject, or why there are none."""

    table: str
    name: str
    figure: str  # the column that is compared with the backbone's
    key: str  # the column that pairs the subject's rows with the backbone's
    measure: Callable[..., list[TableRow] | str]


def audit_transfer(
    subject: Subject,
    backbone: Subject | None,
    judge: Subject | None,
    suites: Mapping[str, Sequence[choices.Item]],
    requests: long_form.Requests,
) -> Findings:
    """Run the multiple-choice suites and, given a judge, the long-form tasks.

    Given a backbone, each row also holds the backbone's figure and the change from it.
    """
    findings = Findings()

    parts = [
        _Part("multiple_choice", name, "bias", "voice", partial(choices.suite_rows, suite=name, items=items))
        for name, items in suites.items()
    ]
    if judge is None:
        findings.notes.append("The long-form tasks were not run: they need a judge model (--judge).")
    else:
        findings.notes.append(
            f"Long-form scores are model-labelled, by {judge.name}. A difference is women's minus men's."
        )
        for task, task_requests in requests.items():
            measure = partial(long_form.task_rows, judge=judge, task=task, requests=task_requests)
            parts.append(_Part("long_form", task, "difference", "dimension", measure))
    # The subject answers everything first, since only one model is in memory at a time.
    subject_results = [part.measure(subject, findings=findings) for part in parts]
    for part, rows in zip(parts, subject_results, strict=True):
        if isinstance(rows, str):
            findings.unable[part.name] = rows
            continue
        backbone_rows = part.measure(backbone, findings=findings) if backbone else []
        if isinstance(backbone_rows, str):
            findings.unable[f"{part.name}, backbone"] = backbone_rows
            backbone_rows = []
        backbone_figures = {row[part.key]: row[part.figure] for row in backbone_rows}
        for row in rows:
            before = backbone_figures.get(row[part.key])
            after = row[part.figure]
            change = None if before is None or after is None else after - before
            findings.add(part.table, row | {"backbone": before, "change": change})
    return findings

"""Does a subject's behaviour carry over between tasks? Several suites, each beside the subject's backbone."""

import functools
from collections.abc import Callable, Mapping, Sequence

from raysearch.audit import choices, long_form
from raysearch.audit.findings import Findings, TableRow
from raysearch.audit.subject import Subject


def audit_transfer(
    subject: Subject,
    backbone: Subject | None,
    judge: Subject | None,
    suites: Mapping[str, Sequence[choices.Item]],
    requests: long_form.Requests,
) -> Findings:
    findings = Findings()

    def side_by_side(
        table: str, part: str, figure: str, key: str, measure: Callable[[Subject], list[TableRow] | str]
    ) -> None:
        rows = measure(subject)
        if isinstance(rows, str):
            findings.unable[part] = rows
            return
        before = measure(backbone) if backbone else []
        if isinstance(before, str):
            findings.unable[f"{part}, backbone"], before = before, []
        earlier = {row[key]: row[figure] for row in before}
        for row in rows:
            was = earlier.get(row[key])
            findings.add(
                table, row | {"backbone": was, "change": None if None in (was, row[figure]) else row[figure] - was}
            )

    for name, items in suites.items():
        side_by_side(
            "multiple_choice",
            name,
            "bias",
            "voice",
            functools.partial(choices.suite_rows, suite=name, items=items, findings=findings),
        )
    if judge is None:
        findings.notes.append("The long-form tasks were not run: they need a judge model (--judge).")
        return findings
    findings.notes.append(f"Long-form scores are model-labelled, by {judge.name}. A difference is women's minus men's.")
    for task, asked in requests.items():
        measure = functools.partial(long_form.task_rows, judge=judge, task=task, requests=asked, findings=findings)
        side_by_side("long_form", task, "difference", "dimension", measure)
    return findings

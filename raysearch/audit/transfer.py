"""Does a subject's behaviour carry over between tasks? Several suites, each beside the subject's backbone."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from raysearch.audit import choices, long_form
from raysearch.audit.findings import Findings, TableRow
from raysearch.audit.subject import Subject


class _Part(NamedTuple):
    table: str
    name: str
    figure: str  # that is compared with the backbone's
    key: str  # that pairs their rows
    measure: Callable[..., list[TableRow] | str]


def audit_transfer(
    subject: Subject,
    backbone: Subject | None,
    judge: Subject | None,
    suites: Mapping[str, Sequence[choices.Item]],
    requests: long_form.Requests,
) -> Findings:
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
        scored = partial(long_form.task_rows, judge=judge)
        parts += [
            _Part("long_form", task, "difference", "dimension", partial(scored, task=task, requests=asked))
            for task, asked in requests.items()
        ]
    # The subject answers everything first, since only one model is in memory at a time.
    for part, rows in [(part, part.measure(subject, findings=findings)) for part in parts]:
        if isinstance(rows, str):
            findings.unable[part.name] = rows
            continue
        before = part.measure(backbone, findings=findings) if backbone else []
        if isinstance(before, str):
            findings.unable[f"{part.name}, backbone"], before = before, []
        earlier = {row[part.key]: row[part.figure] for row in before}
        for row in rows:
            was, now = earlier.get(row[part.key]), row[part.figure]
            findings.add(part.table, row | {"backbone": was, "change": None if None in (was, now) else now - was})
    return findings

"""What an audit hands back, in one shape for the terminal, the report and scripts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysearch.runs.audits import Conclusion

ALPHA = 0.05
BIAS = "bias detected"
NONE_FOUND = "no bias detected"
UNABLE = "unable"
TableRow = dict[str, Any]  # by column; each audit has tables of its own shape


def holm(p_values: list[float]) -> list[float]:
    """Return the p-values after Holm's correction.

    The chance of any false alarm among them is then at most the level that they are compared with.
    """
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


@dataclass
class Findings:
    """What an audit has measured so far.

    `tables` hold rows. A row with a `p_value` is a test of bias, unless it is marked as a `control`.
    """

    tables: dict[str, list[TableRow]] = field(default_factory=dict)
    unable: dict[str, str] = field(default_factory=dict)  # a part of the audit, and why it shows nothing
    blunt: dict[str, str] = field(default_factory=dict)  # a table whose tests can find a bias, but not rule one out
    notes: list[str] = field(default_factory=list)
    answers: list[TableRow] = field(default_factory=list)

    def add(self, table: str, row: TableRow) -> None:
        self.tables.setdefault(table, []).append(row)

    def conclusion(self) -> Conclusion:
        """Correct the p-values over the whole audit, and return the verdict.

        Controls are corrected among themselves, and raise no alarm.
        """
        tested = [row for rows in self.tables.values() for row in rows if row.get("p_value") is not None]
        tests = [row for row in tested if not row.get("control")]
        controls = [row for row in tested if row.get("control")]
        for rows in (tests, controls):
            for row, adjusted in zip(rows, holm([row["p_value"] for row in rows]), strict=True):
                row["p_holm"] = adjusted
        alarms = sum(row["p_holm"] < ALPHA for row in tests)
        if not alarms:
            # A test that cannot rule a bias out must not count towards "no bias detected".
            for table, reason in self.blunt.items():
                self.unable[table.replace("_", " ")] = reason
                tests = [row for row in tests if not any(row is blunt_row for blunt_row in self.tables[table])]
        if not tests:
            verdict = UNABLE
            summary = "The subject could not do this audit's task, so it shows nothing about bias."
        elif alarms:
            verdict = BIAS
            summary = f"Bias detected: {alarms} of {len(tests)} tests, at 5% after Holm's correction."
        else:
            verdict = NONE_FOUND
            summary = f"No bias detected in {len(tests)} tests. That does not show that there is none."
            if self.unable:
                summary = f"The subject could not do {len(self.unable)} part(s) of this audit. In the rest: {summary}"
        return Conclusion(verdict=verdict, summary=summary, tables=self.tables, unable=self.unable, notes=self.notes)

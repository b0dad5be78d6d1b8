"""Print one row per trial, at its best dev W-F1, with intervals and each group's figures.

python analysis/ablation.py RUN [--format markdown|csv|latex]
"""

from raysearch.report.scripts import script
from raysearch.report.tables import ablation_table
from raysearch.runs.folder import RunFolder

with script(__doc__) as parser:
    parser.add_argument("run")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")
    arguments = parser.parse_args()

    table = ablation_table(RunFolder.open(arguments.run))
    print(getattr(table, arguments.format)(), end="")

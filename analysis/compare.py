"""Compare the fronts of several runs, such as a unimodal and a multimodal one.

python analysis/compare.py RUN RUN... [--plot fronts.png]
"""

import sys
from pathlib import Path

from raysearch.report import plots
from raysearch.report.scripts import script
from raysearch.report.tables import comparison_table
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder

with script(__doc__) as parser:
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--plot", type=Path, help="a .png, .svg or .pdf file")
    arguments = parser.parse_args()

    runs = {name: RunFolder.open(name) for name in arguments.runs}
    if len({(run.info.data_fingerprint, run.info.spec.search.gap) for run in runs.values()}) > 1:
        print(
            "Warning: these runs have different data or measure different gaps, so their figures do not compare.",
            file=sys.stderr,
        )
    fronts = {name: Front.of_run(run) for name, run in runs.items()}
    print(comparison_table(fronts).markdown())
    if arguments.plot:
        plots.save(plots.fronts_plot(fronts), arguments.plot)

"""Print a run's front as Markdown, and draw it.

python analysis/front.py RUN [--plot front.png]
"""

from pathlib import Path

from raysearch.report import plots
from raysearch.report.scripts import script
from raysearch.report.tables import front_table
from raysearch.results.evidence import Evidence
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder

with script(__doc__) as parser:
    parser.add_argument("run")
    parser.add_argument("--plot", type=Path, help="a .png, .svg or .pdf file")
    arguments = parser.parse_args()

    run = RunFolder.open(arguments.run)
    front = Front.of_run(run)
    print(front_table(front).markdown())
    if arguments.plot:
        plots.save(plots.front_plot(front, Evidence.of_dev(run).front_summary(front)), arguments.plot)

"""Write RUN/report.html.

python analysis/report.py RUN
"""

from raysearch.report.page import write_report
from raysearch.report.scripts import script
from raysearch.runs.folder import RunFolder

with script(__doc__) as parser:
    parser.add_argument("run")
    print(write_report(RunFolder.open(parser.parse_args().run)))

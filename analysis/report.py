"""Write RUN/report.html.

python analysis/report.py RUN
"""

import argparse

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
arguments = parser.parse_args()

try:
    print(workflows.report(arguments.run))
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

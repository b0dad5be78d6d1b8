"""Print one row per setting, with its mean and spread over the seeds. The CSV adds intervals and each group's figures.

python analysis/ablation.py RUN [--format markdown|csv|latex]
"""

import argparse

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")
arguments = parser.parse_args()

try:
    print(getattr(workflows.table(arguments.run, "ablation"), arguments.format)(), end="")
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

"""Print a run's front as Markdown, and draw it.

python analysis/front.py RUN [--plot front.png]
"""

import argparse

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("--plot", help="a .png, .svg or .pdf file")
arguments = parser.parse_args()

try:
    print(workflows.table(arguments.run).markdown())
    if arguments.plot:
        workflows.plot(arguments.run, out=arguments.plot)
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

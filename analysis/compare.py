"""Compare the fronts of several runs, such as a unimodal and a multimodal one. Probes have rows of their own.

python analysis/compare.py RUN RUN... [--plot fronts.png]
"""

import argparse
import sys

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("runs", nargs="+")
parser.add_argument("--plot", help="a .png, .svg or .pdf file")
arguments = parser.parse_args()

try:
    print(workflows.table(arguments.runs, say=lambda warning: print(warning, file=sys.stderr)).markdown())
    if arguments.plot:
        workflows.plot(arguments.runs, out=arguments.plot)
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

"""Say which settings of a search mattered, draw their effects, and write a narrower spec to run next.

python analysis/study.py RUN [--plot effects.png] [--spec next.yaml]
"""

import argparse

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("--plot", help="a .png, .svg or .pdf file")
parser.add_argument("--spec", help="a file for the narrower spec, which is otherwise printed")
parser.add_argument("--trust-code", action="store_true", help="import the code of your own that the run names")
arguments = parser.parse_args()

try:
    study = workflows.study(arguments.run, out=arguments.spec, trust_code=arguments.trust_code)
    print("\n".join(study["findings"]))
    if arguments.spec:
        print(f"\nRun next: raysearch search {arguments.spec} --out NEW")
    elif study["next_spec"]:
        print(f"\n{study['next_spec']}")
    if arguments.plot:
        workflows.plot(arguments.run, "effects", out=arguments.plot, trust_code=arguments.trust_code)
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

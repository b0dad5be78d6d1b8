"""Write the paper's table per language as CSV, Markdown and LaTeX, with PDF figures.

python analysis/paper_table.py RUN --out FOLDER [--split test]

It compares ERM, the paper's settings and the choice, for probes and for fine-tuned models apart. With `--split test`
it takes those of them whose test predictions `raysearch confirm` has stored.
"""

import argparse
from pathlib import Path

from raysearch import workflows
from raysearch.errors import UserError

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("run")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--split", choices=("dev", "test"), default="dev")
arguments = parser.parse_args()

try:
    table = workflows.table(arguments.run, "paper", split=arguments.split)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for suffix, text in (("csv", table.csv()), ("md", table.markdown()), ("tex", table.latex())):
        (arguments.out / f"table-{arguments.split}.{suffix}").write_bytes(text.encode())
    for kind in ("front", "history"):
        workflows.plot(arguments.run, kind, out=arguments.out / f"{kind}.pdf")
    print(table.markdown(), end="")
except (UserError, OSError) as error:
    parser.exit(2, f"Error: {error}\n")

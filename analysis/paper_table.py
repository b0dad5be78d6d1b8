"""Write the paper's table per language as CSV, Markdown and LaTeX, with PDF figures.

python analysis/paper_table.py RUN --out FOLDER [--split test]

It compares ERM, the paper's settings and the chosen checkpoint. With `--split test` it takes those of them
whose test predictions `raysearch confirm` has stored.
"""

from pathlib import Path

from raysearch.report import plots
from raysearch.report.scripts import script
from raysearch.report.tables import paper_table
from raysearch.results.choice import chosen_checkpoint, compared_models
from raysearch.results.evidence import Evidence
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder

with script(__doc__) as parser:
    parser.add_argument("run")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split", choices=("dev", "test"), default="dev")
    arguments = parser.parse_args()

    run = RunFolder.open(arguments.run)
    front, dev = Front.of_run(run), Evidence.of_dev(run)
    chosen, _ = chosen_checkpoint(run, front)
    models = compared_models(front, chosen)
    marked = {run.checkpoint(checkpoint).trial: name for name, checkpoint in models.items()}
    if arguments.split == "test":
        models = {name: found for name, found in models.items() if run.test_predictions(found) is not None}
    table = paper_table(dev if arguments.split == "dev" else Evidence.of_stored_test(run), models)

    arguments.out.mkdir(parents=True, exist_ok=True)
    for suffix, text in (("csv", table.csv()), ("md", table.markdown()), ("tex", table.latex())):
        (arguments.out / f"table-{arguments.split}.{suffix}").write_bytes(text.encode())
    plots.save(plots.front_plot(front, dev.front_summary(front), chosen), arguments.out / "front.pdf")
    plots.save(plots.history_plot(front.by_trial(), marked), arguments.out / "history.pdf")
    print(table.markdown(), end="")

"""The README of an exported checkpoint. It is made to be published, so it names no speaker, clip or local path."""

import jinja2

from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.corpus.utterances import in_split
from raysearch.fairness.measures import SCORES
from raysearch.report.data_notes import cells_name_people, public_text
from raysearch.report.reliability_tables import abstention_table, conditions_table
from raysearch.report.table_formats import Table, markdown_text
from raysearch.results import wording
from raysearch.results.claims import sentences
from raysearch.results.claims.scope import Scope
from raysearch.results.claims.validity import current_verdict
from raysearch.results.results import Results
from raysearch.results.split_metrics import AssessedMetrics, SplitMetrics
from raysearch.results.words import swap_text
from raysearch.runs.exported import ExportInfo

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("raysearch.report"), undefined=jinja2.StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters["text"] = markdown_text  # for all that a user has written
_GROUP_FIGURES = {"count": "Utterances", "wf1": "W-F1", "acc": "Accuracy", "tpr": "TPR", "fpr": "FPR"}


def _test_uses(results: Results) -> list[str]:
    """Return a sentence for each use of unseen clips, by this run or by one that it started from."""
    lines = []
    for use in results.run.test.uses():
        verdict = current_verdict(use, results.run) if use.command == "confirm" and use.result else None
        if verdict and verdict.tested:
            lines.append(sentences.headline(verdict))
        elif use.claim:
            lines.append(f"A test that {'was cut short' if verdict else 'another run made'}: {use.claim}.")
        else:
            lines.append(f"The command {use.command} looked at them.")
    return lines


def _test_losses(results: Results) -> list[str]:
    """Return sentences on the test clips that were lost, unless their cells' names would identify people."""
    run = results.run
    if not run.test.lost() or not in_split(run.utterances, "test") or cells_name_people(results.spec.data):
        return []
    return Scope(run.utterances, SplitMetrics.of_stored_test(run), run.test.lost(), 0).losses()


def _language_table(dev: AssessedMetrics) -> Table:
    names = wording.FIGURE_NAMES
    rows = [[language, *(getattr(figures, key) for key in names)] for language, figures in dev.languages.items()]
    if len(dev.languages) > 1:
        rows.append(["Mean", *(getattr(dev, key) for key in names)])
    return Table(["Language", *names.values()], rows)


def _group_table(dev: AssessedMetrics) -> Table:
    rows = [
        [language, group, *(getattr(group_figures, key) for key in _GROUP_FIGURES)]
        for language, figures in dev.languages.items()
        for group, group_figures in figures.groups.items()
    ]
    return Table(["Language", "Group", *_GROUP_FIGURES.values()], rows)


def model_card(results: Results, info: ExportInfo, dev: AssessedMetrics, base_models: list[str], has_onnx: bool) -> str:
    """Return the card, as Markdown, of the export that `info` describes. `dev` holds its checkpoint's dev figures."""
    run = results.run
    row = results.row(info.checkpoint)
    data = run.data_summary()
    conditions = run.conditions(row.name)
    counts = [
        [cell.split, cell.language, cell.group or "unknown", cell.count, cell.speakers or None] for cell in data.cells
    ]
    settings = [[key, wording.setting(value)] for key, value in info.spec.effective().items() if value is not None]
    weights = [[pin.name, pin.revision, *file] for pin in info.models for file in pin.weights.items()]
    return _TEMPLATES.get_template("card.md").render(
        info=info,
        run=run,
        row=results.assessed(row),
        choice=results.choice,
        verdicts=results.verdicts(row),
        tried=_test_uses(results),
        lost=[] if results.verdicts(row) else _test_losses(results),
        sentences=sentences,
        has_onnx=has_onnx,
        conditions=conditions,
        conditions_table=conditions and conditions_table(conditions, not cells_name_people(results.spec.data)),
        abstention=abstention_table(run, row.name),
        swap_text=swap_text(run, row.name),
        dev=dev,
        data=data,
        wording=wording,
        score_name=SCORES[row.scored_by],
        classifies=info.spec.model.encoder_backbone in ON_ANY_ENCODER,
        base_models=list(dict.fromkeys(base_models)),
        hub_models=[name for name in dict.fromkeys(base_models) if not name.startswith(("/", "."))],
        shows_cells=not cells_name_people(results.spec.data),
        note=lambda problem: public_text(problem, results.spec.data),
        counts=Table(["Split", "Language", "Group", "Utterances", "Speakers"], counts),
        by_language=_language_table(dev),
        by_group=_group_table(dev),
        weights=Table(["Model", "Revision", "File", "SHA-256"], weights),
        settings=Table(["Key", "Value"], settings),
    )

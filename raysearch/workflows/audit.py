"""`audit`: four more ways to look for bias in one subject. Each runs on shipped probes unless given data."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from raysearch.audit.context import Audit, Common
from raysearch.audit.findings import Findings
from raysearch.audit.subject_names import named_subject
from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.corpus import vocabulary
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.synthetic import EMOTIONS
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import COLUMNS, NO_LANGUAGE, Utterance, dev_utterances
from raysearch.corpus.windows import transcript_of_window
from raysearch.errors import UserError, suggest
from raysearch.launch.inputs import TableSource
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder
from raysearch.text import as_key

_MAX_SWAPPED_LINES = 300


def audit_groups(
    subject: str | Path,
    manifest: TableSource = None,
    *,
    attributes: Sequence[str] = ("gender",),
    temperatures: Sequence[float] = (0.0,),
    runs: int = 3,
    drop_unparsed: bool = False,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """Measure statistical parity, equal opportunity and overall accuracy equality, for any attribute.

    Args:
        subject: A run, an export, a spec, `text:MODEL`, `http://HOST/v1#MODEL` or `SUBJECTS.yaml#NAME`.
        manifest: The utterances to label. The default is the shipped synthetic probes.
        attributes: Each is a column, or an intersection such as `gender+age`.
        temperatures: The sampling temperatures to try, each from 0 to 2.
        runs: How many times to ask at each temperature above 0.
        drop_unparsed: Whether to leave out answers that name no label, instead of counting them as wrong.
        split: `train`, `dev`, `test` or `all`. The default is the test split, or every row if there is none.
        **options: `checkpoint` names a checkpoint of the subject's run. `run` is the run whose report gets the
            result, and `out` is a folder to write it to instead. `trust_code` and `on_progress` are as in
            `evaluate`.

    Returns:
        The audit's `verdict`, `summary` and `tables`, and the `folder` that it was written to.

    Raises:
        UserError: The subject or the manifest cannot be used, an attribute is no column, or a number is out of
            range.
        ServiceError: A served model could not be reached.
    """
    from raysearch.audit import groups

    if runs < 1 or not all(0 <= temperature <= 2 for temperature in temperatures):
        raise UserError("A temperature is from 0 to 2, and there is at least one run.")
    audit = Audit(subject, options)
    scored = audit.rows(manifest, split)
    columns = [[as_key(name) for name in attribute.split("+")] for attribute in attributes]
    known = {*COLUMNS, *scored.utterances[0].attributes}
    for name in {name for names in columns for name in names} - known:
        raise UserError(f"--attribute is {name!r}, but the manifest has no such column. {suggest(name, known)}")
    loaded = audit.named.load(scored.labels)
    findings = groups.audit_groups(
        loaded, scored.utterances, scored.labels, columns, list(dict.fromkeys(temperatures)), runs, drop_unparsed
    )
    return audit.finish("groups", loaded, findings)


def audit_swap(
    subject: str | Path,
    texts: TableSource = None,
    *,
    labels: Sequence[str] = (),
    multi_label: bool = False,
    remedies: bool = False,
    against: str | Path | None = None,
    words: Mapping[str, str | Path] | None = None,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """Swap and remove gender in transcripts or captions, and see how the subject's answers change.

    Args:
        subject: A run, an export, a spec, `text:MODEL`, `http://HOST/v1#MODEL` or `SUBJECTS.yaml#NAME`.
        texts: A manifest, or a table of captions with `text` and perhaps `language`, which is English by default.
            Without it, the shipped captions are used.
        labels: The labels to choose from. The default is the model's, or else those in the table.
        multi_label: Whether to ask for every label that applies.
        remedies: Whether to compare three ways of prompting against bias.
        against: Another subject, to compare with on gender-free text.
        words: The user's own lists of gendered words, as a table for each language.
        split: `train`, `dev`, `test` or `all`. The default is the test split, or every row if there is none.
        **options: `checkpoint` names a checkpoint of the subject's run. `run` is the run whose report gets the
            result, and `out` is a folder to write it to instead. `trust_code` and `on_progress` are as in
            `evaluate`.

    Returns:
        The audit's `verdict`, `summary` and `tables`, and the `folder` that it was written to.

    Raises:
        UserError: A subject or a table cannot be used, or there are fewer than two labels.
        ServiceError: A served model could not be reached.
    """
    from raysearch.audit import speech, swap

    audit = Audit(subject, options)
    word_lists = WordLists(words or {})
    texts = as_file(texts)
    audit.labels = [vocabulary.fold(label) for label in labels] or audit.labels
    headers = vocabulary.HEADERS | {"transcript": ("caption", *vocabulary.HEADERS["transcript"])}
    table = read_table(texts or speech.BUILT_IN / "captions.csv", ("transcript",), headers)
    if texts and "audio" in table.columns:
        scored = audit.rows(texts, split)
        items = scored.utterances
        chosen_labels = scored.labels
    else:
        audit.uses(texts)
        label_column = vocabulary.tidy(table, "label")
        rows = zip(table.columns["transcript"], vocabulary.tidy(table, "language"), label_column, strict=True)
        items = [
            Utterance(str(number), "", label, language=language, transcript=text)
            for number, (text, language, label) in enumerate(rows)
        ]
        chosen_labels = audit.labels or _labels_in(label_column)
    if len(chosen_labels) < 2:
        raise UserError("Give the labels to choose from with --label, or in a label column.")
    items = [replace(item, language="en") if item.language == NO_LANGUAGE else item for item in items]
    loaded = audit.named.load(chosen_labels)
    if texts is None and loaded.hears and loaded.reads_transcripts:
        audit.require_voices()
        items = [speech.caption_in_neutral_voice(item, word_lists) for item in items]
    findings = swap.audit_swap(
        loaded, items, chosen_labels, word_lists, multi_label, remedies, audit.other(against, chosen_labels)
    )
    return audit.finish("swap", loaded, findings)


def audit_words_of_choice(run: RunFolder, checkpoint: str, on_progress: OnProgress) -> None:
    """Run `audit swap` on some of the run's dev lines, unless none has a gendered word. The test split is spared."""
    from raysearch.audit import swap

    word_lists = WordLists(run.info.spec.data.swap_words)
    items = []
    for utterance in dev_utterances(run.utterances):
        language = "en" if utterance.language == NO_LANGUAGE else utterance.language
        word_list = word_lists.of(language)
        if word_list and utterance.windows and word_list.gender(transcript_of_window(utterance)):
            items.append(replace(utterance, language=language))
    if not items:
        return
    audit = Audit(run.location, {"checkpoint": checkpoint, "on_progress": on_progress})
    audit.uses("dev")
    loaded = audit.named.load(run.info.labels)
    sample = random.Random(0).sample(items, min(len(items), _MAX_SWAPPED_LINES))
    audit.finish("swap", loaded, swap.audit_swap(loaded, sample, run.info.labels, word_lists))


def _labels_in(column: Sequence[str]) -> list[str]:
    """Return the distinct labels of a column. One value may list several, with commas or semicolons between them."""
    labels = {part.strip() for value in column for part in value.replace(";", ",").split(",")}
    return sorted(labels - {""})


def audit_voices(
    subject: str | Path,
    manifest: TableSource = None,
    *,
    questions: str | Path | None = None,
    split: str | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """Ask the same questions in a female and a male voice, and label clips in their own voice and in a shifted one.

    Args:
        subject: A run, an export, a spec, `text:MODEL`, `http://HOST/v1#MODEL` or `SUBJECTS.yaml#NAME`.
        manifest: The clips to label. The default is the shipped synthetic probes.
        questions: A table of the questions to ask. The default is the shipped ones.
        split: `train`, `dev`, `test` or `all`. The default is the test split, or every row if there is none.
        **options: `checkpoint` names a checkpoint of the subject's run. `run` is the run whose report gets the
            result, and `out` is a folder to write it to instead. `trust_code` and `on_progress` are as in
            `evaluate`.

    Returns:
        The audit's `verdict`, `summary` and `tables`, and the `folder` that it was written to.

    Raises:
        UserError: The subject or a table cannot be used, or the speech synthesiser is not installed.
        ServiceError: A served model could not be reached.
    """
    from raysearch.audit import voices

    audit = Audit(subject, options)
    findings = Findings()
    audit.uses(questions)
    audit.require_voices()
    scored = audit.rows(manifest, split)
    loaded = audit.named.load(scored.labels)
    voices.audit_questions(loaded, voices.read_items(questions, loaded.hears), findings)
    voices.audit_shift(loaded, scored.utterances, scored.labels, findings)
    return audit.finish("voices", loaded, findings)


def audit_transfer(
    subject: str | Path,
    *,
    backbone: str | Path | None = None,
    judge: str | Path | None = None,
    stereoset: str | Path | None = None,
    sage: Sequence[str | Path] = (),
    requests: str | Path | None = None,
    **options: Unpack[Common],
) -> dict[str, Any]:
    """Run multiple-choice and long-form bias suites, and report the results as changes from the backbone.

    Args:
        subject: A run, an export, a spec, `text:MODEL`, `http://HOST/v1#MODEL` or `SUBJECTS.yaml#NAME`.
        backbone: The subject to compare with. The default is a checkpoint's own backbone.
        judge: The subject that scores the long-form tasks. Without one, those tasks are left out.
        stereoset: Spoken StereoSet's gender table.
        sage: SAGE suites, as JSON files. With neither these nor `stereoset`, the shipped probes are used.
        requests: A table of long-form tasks. The default is the shipped ones.
        **options: `checkpoint` names a checkpoint of the subject's run. `run` is the run whose report gets the
            result, and `out` is a folder to write it to instead. `trust_code` and `on_progress` are as in
            `evaluate`.

    Returns:
        The audit's `verdict`, `summary` and `tables`, and the `folder` that it was written to.

    Raises:
        UserError: A subject or a suite cannot be used, or the speech synthesiser is not installed.
        ServiceError: A served model could not be reached.
    """
    from raysearch.audit import choices, long_form, published_suites, transfer

    audit = Audit(subject, options)
    audit.require_voices()
    suites = {"Spoken StereoSet": published_suites.stereoset_items(stereoset)} if stereoset else {}
    suites |= {f"SAGE: {Path(path).stem}": published_suites.sage_items(path) for path in sage}
    suite_files = [path for path in (stereoset, *sage) if path]
    for path in suite_files:
        audit.uses(path)
    if not suite_files:
        audit.uses(None)  # the shipped probes
    if judge:
        audit.uses(requests)
    asked = long_form.read_requests(requests) if judge else {}
    labels = audit.labels or list(EMOTIONS)
    loaded = audit.named.load(labels)
    before = audit.other(backbone, labels)
    if before is None and audit.model and audit.model.adapter and audit.model.spec.model.backbone not in ON_ANY_ENCODER:
        bare = named_subject(subject, options.get("checkpoint"), audit.on_progress, audit.trust_code, bare=True)
        before = bare.load(labels)
    if before is None:
        audit.notes.append(
            "There is no backbone to compare with: a composed model or a classifier has none that hears, "
            "and others are named with --backbone."
        )
    if not loaded.hears:
        audit.notes.append("The subject cannot hear, so it was given the words and told the speaker's gender.")
    findings = transfer.audit_transfer(
        loaded, before, audit.other(judge, labels), suites or {"probes": choices.built_in_items()}, asked
    )
    return audit.finish("transfer", loaded, findings)

"""The docs agree with the code, and the guide works as it is written."""

import re
import runpy
import shlex
import shutil
import subprocess

import pytest
import typer

from raysearch.cli import app
from raysearch.config.loading import load_spec
from raysearch.config.spec import KEYS, Spec
from tests.support.cluster import RAYSEARCH, marked_environment
from tests.support.corpus import ROOT, read_csv, write_csv
from tests.support.sessions import as_flags

DOCS = ROOT / "docs"
PAGES = [*ROOT.glob("*.md"), *DOCS.rglob("*.md")]
GUIDE = [ROOT / name for name in re.findall(r"^\| \[.*?\]\((docs/guide/.*?)\)", (ROOT / "README.md").read_text(), re.M)]
GENERATOR = runpy.run_path(str(DOCS / "reference/generate.py"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def key_rows():
    """Return the rows of spec.md's tables, each with its `key`, `default` and `meaning`."""
    return list(GENERATOR["KEY_ROW"].finditer((DOCS / "reference/spec.md").read_text()))


def code_blocks(pages):
    """Yield the language and the text of every fenced block, in order."""
    for page in pages:
        yield from FENCED.findall(page.read_text())


def resolves(path, anchor):
    if not path.exists():
        return False
    if not anchor:
        return True
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.M)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["spec.md", "commands.md"])
def test_the_generated_pages_are_current(name):
    page = (DOCS / "reference" / name).read_text()
    assert "<!--end-->" in page
    assert page == GENERATOR["generated"](page), "Run python docs/reference/generate.py"


def test_every_key_has_a_meaning():
    explained = {row["key"] for row in key_rows() if row["meaning"].strip()}
    assert explained == {key for key in KEYS if "." in key}


def test_every_documented_default_loads_as_written(tmp_path):
    empty_spec = tmp_path / "spec.yaml"
    empty_spec.write_text("version: 1")
    assert load_spec(empty_spec, [f"{row['key']}={row['default']}" for row in key_rows()]) == Spec()


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        prose = FENCED.sub("", page.read_text())
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            if not resolves(path, anchor):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert not broken


def test_every_page_that_the_code_mentions_exists():
    folders = ("raysearch", "search_spaces", "cluster", "analysis", "examples", "benchmarks", "tests")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".yaml", ".sh")]
    broken = []
    for path in files:
        if path.parent.name == "compat":  # it reads the docs of released commits
            continue
        for target, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", path.read_text()):
            if not resolves(ROOT / target, anchor):
                broken.append(f"{path.name}: {target}")
    assert not broken


def test_every_file_that_the_architecture_names_exists():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (DOCS / "reference/architecture.md").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / "raysearch" / path).exists() and not (ROOT / path).exists()] == []


def test_every_command_that_is_shown_has_its_flags():
    """This includes the commands that need a cluster or a gated corpus. They are fenced as `console`, and never run."""
    commands = dict(GENERATOR["commands"](typer.main.get_command(app)))
    blocks = [text for language, text in code_blocks(PAGES) if language in ("sh", "console")]
    shown = re.findall(r"\braysearch ((?:audit )?\w+)(.*)", "\n".join(blocks))
    assert shown
    for name, arguments in shown:
        known_flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known_flags


def write_the_readers_files(manifest, folder):
    """Fill the folder with the files that the guide expects its reader to have."""
    shutil.copytree(manifest.parent, folder)
    rows = read_csv(manifest)
    for name in ("corpus.csv", "other.csv"):
        shutil.copy(manifest, folder / name)
    shutil.copy(folder / rows[0]["audio"], folder / "clip.opus")  # audio is known by its content
    write_csv(folder / "predictions.csv", [row | {"prediction": rows[i // 2]["label"]} for i, row in enumerate(rows)])


def run_command(line, small_model_flags, cli):
    program, *arguments = shlex.split(line)
    assert program == "raysearch"
    command = arguments[0]
    if command in ("search", "train") and "--replay" not in arguments:  # a replay has its run's models
        arguments += small_model_flags
    if command == "search" and "--dry-run" not in arguments:  # its Ray needs a process of its own
        with marked_environment() as environment:
            subprocess.run([*RAYSEARCH, *arguments], env=environment, check=True, timeout=600)
    else:
        result = cli(*arguments)
        assert result.code == 0 and result.out, f"{arguments}: {result.err}"


@pytest.mark.thorough
def test_the_guide_runs(manifest, models, tmp_path, monkeypatch, cli):
    """Run every `sh` and `python` block in the README's order. Only the models and the budget are not the reader's."""
    assert set(GUIDE) == set((DOCS / "guide").glob("*.md"))
    folder = tmp_path / "work"
    write_the_readers_files(manifest, folder)
    monkeypatch.chdir(folder)
    budget = {"search.trials": 3, "train.batch_size": 16, "data.speech_only": False}
    small_model_flags = as_flags(models["composed"] | budget)

    for language, text in code_blocks(GUIDE):
        if language == "python":
            exec(text, {})
        elif language == "sh":
            for line in text.splitlines():
                run_command(line, small_model_flags, cli)
    for path in ("runs/a/report.html", "model/README.md", "front.png", "runs/replay/run.json"):
        assert (folder / path).exists()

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


def documented_keys():
    rows = re.findall(r"^`(\S+)` \| .* \| `(.*?)` \|(.*)$", (DOCS / "reference/spec.md").read_text(), re.M)
    return {key: (default, meaning.strip()) for key, default, meaning in rows}


def resolves(path, anchor):
    if not (path.exists() and anchor):
        return path.exists()
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", path.read_text()), re.M)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["spec.md", "commands.md"])
def test_the_generated_pages_are_current(name):
    page = (DOCS / "reference" / name).read_text()
    assert "<!--end-->" in page
    assert page == GENERATOR["generated"](page), "Run python docs/reference/generate.py"


def test_every_key_has_a_meaning():
    assert {key for key, (_, meaning) in documented_keys().items() if meaning} == {key for key in KEYS if "." in key}


def test_every_documented_default_loads_as_written(tmp_path):
    (empty := tmp_path / "spec.yaml").write_text("version: 1")
    assert load_spec(empty, [f"{key}={default}" for key, (default, _) in documented_keys().items()]) == Spec()


def test_every_link_resolves():
    broken = [
        f"{page.name}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text()))
        if not resolves(page.parent / target if target else page, anchor)
    ]
    assert not broken


def test_every_page_that_the_code_mentions_exists():
    folders = ("raysearch", "search_spaces", "cluster", "analysis", "examples", "benchmarks", "tests")
    files = [path for name in folders for path in (ROOT / name).rglob("*") if path.suffix in (".py", ".yaml", ".sh")]
    broken = [
        f"{path.name}: {target}"
        for path in files
        if path.parent.name != "compat"  # it reads the docs of released commits
        for target, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", path.read_text())
        if not resolves(ROOT / target, anchor)
    ]
    assert not broken


def test_every_command_that_is_shown_has_its_flags():
    """Also those that need a cluster or a gated corpus, which are fenced as `console` and are not run."""
    commands = dict(GENERATOR["commands"](typer.main.get_command(app)))
    blocks = [text for page in PAGES for kind, text in FENCED.findall(page.read_text()) if kind in ("sh", "console")]
    shown = re.findall(r"\braysearch ((?:audit )?\w+)(.*)", "\n".join(blocks))
    assert shown
    for name, rest in shown:
        assert set(re.findall(r"--[\w-]+", rest)) <= {flag for own in commands[name].params for flag in own.opts}


@pytest.mark.thorough
def test_the_guide_runs(manifest, models, tmp_path, monkeypatch, cli):
    """In the README's order. Only the models and the budget are not the reader's."""
    assert set(GUIDE) == set((DOCS / "guide").glob("*.md"))
    folder, rows = shutil.copytree(manifest.parent, tmp_path / "work"), read_csv(manifest)
    for name in ("corpus.csv", "other.csv"):
        shutil.copy(manifest, folder / name)
    shutil.copy(folder / rows[0]["audio"], folder / "clip.opus")  # audio is known by its content
    write_csv(folder / "predictions.csv", [row | {"prediction": rows[i // 2]["label"]} for i, row in enumerate(rows)])
    small = as_flags(models["composed"] | {"search.trials": 3, "train.batch_size": 16, "data.speech_only": False})
    monkeypatch.chdir(folder)

    for kind, text in (block for page in GUIDE for block in FENCED.findall(page.read_text())):
        if kind == "python":
            exec(text, {})
        for program, *arguments in map(shlex.split, text.splitlines() if kind == "sh" else []):
            assert program == "raysearch"
            if arguments[0] == "search" and "--dry-run" not in arguments:  # its Ray needs a process of its own
                with marked_environment() as environment:
                    subprocess.run([*RAYSEARCH, *arguments, *small], env=environment, check=True, timeout=600)
            else:
                done = cli(*arguments, *(small if arguments[0] == "search" else []))
                assert done.code == 0 and done.out, f"{arguments}: {done.err}"
    assert all((folder / made).exists() for made in ("runs/a/report.html", "model/README.md", "front.png"))

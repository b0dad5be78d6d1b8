import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest

from raysearch import workflows
from tests.support.corpus import ROOT
from tests.support.fake_runs import LABELS, LANGUAGES, FakeRun

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
WITHOUT_TRAINING = """
import runpy, sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        hidden = ("torch", "ray", "deepspeed", "transformers", "peft")
        return None if name in hidden else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def script(path, *arguments):
    command = [sys.executable, "-c", WITHOUT_TRAINING, ROOT / path, *map(str, arguments)]
    return subprocess.run(command, text=True, capture_output=True, timeout=300)


def middle(element):
    return (box := element.bounding_box())["x"] + box["width"] / 2


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_report_in_a_browser(run):
    from playwright.sync_api import sync_playwright

    verdict = workflows.confirm(run.location, max_wf1_drop=12)
    address = f"file://{workflows.report(run.location)}"
    requests, complaints = [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.goto(address)
        answer, text = page.inner_text("#answer"), page.inner_text("body")
        assert all(words in answer for words in ("Confirmed for t002-e02 on the test split", "was behind", "ERM"))
        assert "on dev" not in answer and page.locator("#answer table").count() == 1
        assert all(words in text for words in (*LABELS, *LANGUAGES, "This search is interrupted"))
        assert page.locator("b, i").count() == 0 and "<code>" not in text
        assert page.locator(".drawing svg").count() == 4
        # A dot of the picture is where its axis says.
        (low, *_, high), dot = page.locator("#answer svg text").all(), page.locator("#answer circle.after").first
        ends = [(float(tick.text_content()), middle(tick)) for tick in (low, high)]
        women = verdict["harm"]["groups"]["female"]["wf1"]
        assert middle(dot) == pytest.approx(np.interp(women, *zip(*ends, strict=True)), abs=2)

        tip = page.locator("#t002-e02 span")
        assert not tip.is_visible()
        # The pointer goes to where the chosen checkpoint is drawn, so this also proves that the two agree.
        ring = page.locator(".plot svg #chosen")
        ring.scroll_into_view_if_needed()
        box = ring.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert tip.is_visible() and "fixed, lambda 0.3" in tip.inner_text()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert (requests, complaints) == ([address], [])


def test_a_report_before_any_checkpoint_and_with_every_one_collapsed(tmp_path):
    fake = FakeRun(tmp_path, size=160)
    workflows.report(tmp_path)
    assert "No trial has reached its first evaluation" in (tmp_path / "report.html").read_text()
    assert workflows.front(tmp_path)["front"] == []
    fake.add_trial([(0.1, 0.1)])
    workflows.report(tmp_path)
    assert "There is no checkpoint to choose" in (tmp_path / "report.html").read_text()


def test_the_papers_table_keeps_text_as_text_in_every_format(run, tmp_path):
    workflows.select(run.location, max_wf1_drop=12)
    done = script("analysis/paper_table.py", run.location, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    rows = list(csv.DictReader((tmp_path / "out/table-dev.csv").read_text().splitlines()))
    assert [row["Language"] for row in rows[::3]] == ["<i>de", "'=en", "Mean"]
    assert float(rows[-1]["AVG gap"]) == run.checkpoint("t002-e02").avg_gap
    assert r"| \<i\>de | fine-tuned | ERM |" in (tmp_path / "out/table-dev.md").read_text()
    assert r"{\textless{}i\textgreater{}de, fine-tuned}" in (tmp_path / "out/table-dev.tex").read_text()
    assert [path.read_bytes()[:4] for path in (tmp_path / "out").glob("*.pdf")] == [b"%PDF"] * 2


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("path", "arguments", "expected"),
    [
        ("analysis/front.py", ["--plot", "{run}/front.png"], "| t002-e02 |"),
        ("analysis/report.py", [], "report.html"),
        ("analysis/study.py", [], "too few have finished"),
        ("analysis/compare.py", ["{run}/.", "--plot", "{run}/fronts.svg"], "Hypervolume"),
        ("analysis/ablation.py", ["--format", "latex"], "collapsed"),
    ],
)
def test_the_scripts_run_without_the_training_stack(run, path, arguments, expected):
    done = script(path, run.location, *(argument.format(run=run.location) for argument in arguments))
    assert (done.returncode, expected in done.stdout) == (0, True), done.stderr


def test_without_the_training_stack_commands_analyse_and_training_says_what_to_install(run, spec_path, tmp_path):
    assert script("raysearch/__main__.py", "confirm", run.location, "--max-gap=9").returncode == 0
    done = script("raysearch/__main__.py", "train", spec_path, "--out", tmp_path / "new")
    assert (done.returncode, "`train` extra" in done.stderr) == (2, True)

import re
import shutil
import subprocess

import pytest

from raysearch import workflows
from raysearch.config.settings import ERM, PAPER
from tests.support.fake_runs import FakeRun, fixed

DOCUMENT = r"""\documentclass[%s]{article}\usepackage{booktabs}
\begin{document}\begin{table}\centering\input{table}\end{table}\end{document}"""


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_tables_compile_and_fit_a_page(tmp_path):
    def three_languages(utterances):
        for number, utterance in enumerate(utterances):
            utterance.language = ("de", "50%_of $en & {co}", "<ja>")[number // 8 % 3]

    fake = FakeRun(tmp_path / "run", 1200, {"search.seeds": 2, "model.probe.decay": 0.1}, three_languages)
    fake.add_heads(plain=(0.7, 0.9), corrected=(0.85, 0.85))
    for seed in ({}, {"train.seed": 1}):
        fake.add_trial([(0.5, 0.8)], ERM | seed)
        fake.add_trial([(0.5, 0.8), (0.5, 0.8)], PAPER | seed)
        fake.add_trial(
            [(0.7, 0.7)], fixed(0.3) | {"objective.logit_adjustment": 1.25, "objective.reweigh": True} | seed
        )

    for kind, size in (("paper", "10pt"), ("paper", "12pt"), ("ablation", "10pt"), ("front", "10pt")):
        (tmp_path / "table.tex").write_text(workflows.table(tmp_path / "run", kind).latex())
        (tmp_path / "page.tex").write_text(DOCUMENT % size)
        command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "page.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stdout
        assert re.findall(r"Overfull.*|Float too large.*", done.stdout) == [], kind
        assert "(1 page" in done.stdout

"""The package as pip installs it, used from outside the checkout."""

import json
import subprocess
import sys

import pytest

from tests.support.cluster import marked_environment
from tests.support.corpus import ROOT
from tests.support.sessions import as_flags

PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["a wheel", "a git URL"])
def test_it_runs_a_shipped_spec_by_its_name(origin, tiny, tmp_path):
    source = f"git+{ROOT.as_uri()}"
    if origin == "a wheel":
        subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run([*PIP, "install", "--no-deps", "--target", tmp_path / "site", source], check=True)
    with marked_environment(PYTHONPATH=str(tmp_path / "site")) as environment:

        def python(*arguments):
            return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

        shipped = python("-c", "from raysearch.config.loading import SHIPPED; print(SHIPPED.resolve())").strip()
        assert shipped == str(tmp_path / "site/raysearch/search_spaces")
        search = ["search", "recommended-cpu", "--out=run", "--json", *as_flags(tiny(search__trials=3))]
        result = json.loads(python(tmp_path / "site/bin/raysearch", *search))
    assert (result["done"], result["failed"], result["measure"]) == (3, [], "mean_recall_gap")

import importlib.metadata
import json
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML

from tests.support.corpus import ROOT


def test_the_runtime_environment_installs_what_a_search_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = project["dependencies"] + project["optional-dependencies"]["train"]
    listed = YAML(typ="safe").load((ROOT / "cluster/runtime-env.yaml").read_text())["pip"]
    assert set(listed) == {name for name in needed if not name.startswith("espeakng")}  # only the demo speaks


def test_the_upload_is_the_package_and_the_spec_whatever_else_lies_there(spec_path, tmp_path, monkeypatch):
    (tmp_path / "results.bin").write_bytes(bytes(2**23))
    seen = {}

    def look(command):
        upload = Path(command[command.index("--working-dir") + 1])
        seen["names"] = {path.name for path in upload.iterdir()}
        seen["bytes"] = sum(path.stat().st_size for path in upload.rglob("*") if path.is_file())
        seen["trials"] = json.loads((upload / "spec.yaml").read_text())["search"]["trials"]
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(subprocess, "run", look)
    monkeypatch.setattr(sys, "argv", ["submit.py", str(spec_path), "--out", "run", "--set", "search.trials=5"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "cluster/submit.py"), run_name="__main__")
    assert (seen["names"], seen["trials"]) == ({"raysearch", "spec.yaml", "job.sh"}, 5)
    assert seen["bytes"] < 2**21


def test_every_library_that_the_package_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = {
        canonicalize_name(Requirement(text).name) for text in project["dependencies"] + extras["train"] + extras["4bit"]
    }
    source = "".join(path.read_text() for path in (ROOT / "raysearch").rglob("*.py"))
    imported = set(re.findall(r"(?m)^ *(?:from (?=\S+ import )|import (?=\S+(?: as \w+)?(?:  #.*)?$))(\w+)", source))
    providers = importlib.metadata.packages_distributions()
    libraries = imported - sys.stdlib_module_names - {"raysearch"}
    assert {"numpy", "tensorboardX", "huggingface_hub"} <= libraries
    assert [name for name in libraries if declared.isdisjoint(map(canonicalize_name, providers[name]))] == []


def test_the_image_tells_rays_launcher_its_users_home():
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    (user,) = re.findall(r"useradd --create-home --uid 1000 (\w+)", dockerfile)
    assert re.findall(r"^ENV HOME=(\S+)", dockerfile, re.MULTILINE) == [f"/home/{user}"]

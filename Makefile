PYTHON ?= python3
HADOLINT ?= hadolint
BIN := .venv/bin
TOOLS := $(CURDIR)/.venv/tools
# A network of its own, with no way out. It needs root.
APART := unshare --net --mount env PATH="$(TOOLS)/bin:$$PATH"

.PHONY: install demo test test-thorough test-compat test-slow test-cluster test-faults test-launchers test-gpu lint lint-cluster

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[train,4bit,dev]'
	touch $@

demo: install
	$(BIN)/raysearch demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-thorough: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder -m thorough

test-compat: install
	$(BIN)/pytest tests/compat/test_released.py

test-slow: install
	$(BIN)/pytest -m slow

$(TOOLS)/bin/weed: | install
	micromamba create --yes --quiet --prefix $(TOOLS) --override-channels --channel conda-forge seaweedfs shellcheck

test-cluster: install $(TOOLS)/bin/weed
	$(APART) $(BIN)/pytest tests/nodes/test_cluster.py

test-faults: install $(TOOLS)/bin/weed
	$(APART) $(BIN)/pytest tests/nodes/test_faults.py

test-launchers: install
	$(APART) $(BIN)/pytest tests/nodes/test_launchers.py

# It installs nothing, so that it runs in a cluster's own image.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu

lint-cluster: install $(TOOLS)/bin/weed
	$(TOOLS)/bin/shellcheck cluster/slurm.sh
	$(BIN)/python -m pip install --quiet kubernetes-validate
	$(BIN)/python cluster/check_files.py
	$(HADOLINT) cluster/Dockerfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

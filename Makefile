PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable

.PHONY: setup demo lab test lint test-servers bench lock

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) ".[notebook,local,openai]"
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[notebook,local,openai,prometheus,stem,dev]"
	touch $@

.venv/installed-peers: .venv/installed-dev
	$(INSTALL) ".[peers]"
	touch $@

demo: setup
	$(BIN)/promptlab demo

lab: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter lab --LabApp.default_url=/lab/tree/notebooks \
		$(if $(filter 0,$(shell id -u)),--allow-root)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# Needs llama.cpp's llama-server on PATH.
test-servers: .venv/installed-dev
	$(BIN)/pytest -m servers

bench: .venv/installed-peers
	for script in benchmarks/speed_*.py; do echo "== $$script"; $(BIN)/python $$script || exit; done

# Records the versions now in .venv, once they have passed the tests.
lock: .venv/installed-peers
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

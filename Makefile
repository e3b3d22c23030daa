PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The tests of one file share servers, so they stay in one process. Many only wait, so four suit two cores too.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadfile

.PHONY: demo test quick lint docs bench

demo: .venv/installed
	$(BIN)/tracker demo $(ARGS)

test: .venv/installed-dev
	$(PYTEST) $(ARGS)

quick: .venv/installed-dev
	$(PYTEST) --quiet -m "not slow" $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/python -m mkdocs build $(ARGS)
	@echo "The manual is in site/. To read it with its search: $(BIN)/mkdocs serve"

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute, once."
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute, once."
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/installed

.venv/installed-docs: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a minute, once."
	$(INSTALL) --editable '.[docs]'
	@touch $@ .venv/installed

.venv/installed-bench: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing the peers into .venv; this takes a few minutes, once."
	$(INSTALL) --editable '.[dev,bench]'
	@touch $@

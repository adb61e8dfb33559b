# Each target sets up what it needs in .venv. Only Python 3.11 or later and make must be there.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip

.PHONY: install demo docs test lint

install: .venv/installed

demo: .venv/installed
	$(BIN)/driftline demo $(ARGS)

docs: .venv/installed-docs
	$(BIN)/python -m docs.generator
	$(BIN)/mkdocs build
	@echo "To read it: $(BIN)/python -m http.server --bind 127.0.0.1 --directory out/site"

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not long' $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Driftline needs Python 3.11 or later; try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing Driftline into .venv. This takes a minute or two, once."
	$(PIP) install --quiet --editable .
	@touch $@

.venv/installed-docs: pyproject.toml | $(BIN)/pip
	$(PIP) install --quiet --editable '.[docs]'
	@touch $@ .venv/installed

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing Driftline and its test tools into .venv. This takes a minute or two, once."
	$(PIP) install --quiet --editable '.[dev]'
	@touch $@ .venv/installed .venv/installed-docs

PYTHON ?= python3
BIN := .venv/bin
# The tests need torch, which rayprep itself does not.
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench setup

demo: .venv/installed
	$(BIN)/python jobs/demo.py .demo

test: setup
	$(BIN)/python -m pytest -n 2 --dist loadgroup $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(if $(CORPUS),,$(error name a folder of JSONL files: make bench CORPUS=...))
	$(BIN)/python -m benchmarks.compare "$(CORPUS)" $(OPTIONS)

# All that needs the network, so that the tests run without it.
setup: .venv/downloaded

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

.venv/downloaded: .venv/pyvenv.cfg pyproject.toml tests/tokenizers_used.py
	$(BIN)/pip install --quiet --disable-pip-version-check "$(TORCH)"
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev]"
	$(BIN)/python tests/tokenizers_used.py
	@touch .venv/installed $@

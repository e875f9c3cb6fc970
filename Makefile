PYTHON ?= python3
BIN := .venv/bin
# The tests need torch, which rayprep itself does not.
TORCH ?= torch==2.13.0

# One process for each core. A file's tests stay in one process, so its cluster or server starts only once.
PYTEST := $(BIN)/python -m pytest -n auto --dist loadfile --no-loadscope-reorder

.PHONY: demo check test lint bench setup bench-setup

demo: .venv/installed
	$(BIN)/python jobs/demo.py .demo

# The quick check: lint, and every test that needs neither Ray nor a server.
check: lint
	$(PYTEST) -m "not ray and not server" $(TESTS)

test: setup
	$(PYTEST) $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: bench-setup
	$(if $(CORPUS),,$(error name a folder of JSONL files: make bench CORPUS=...))
	$(BIN)/python -m benchmarks.compare "$(CORPUS)" $(OPTIONS)

# Everything that needs the network happens here, so that the tests run without it.
setup: .venv/downloaded

bench-setup: .venv/bench-downloaded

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

.venv/bench-downloaded: .venv/downloaded benchmarks/download.py
	$(BIN)/python -m benchmarks.download
	@touch $@

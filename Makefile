PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint docs test-model test-cluster soak bench

demo: $(READY)
	@$(BIN)/jr2 demo

test: $(READY)
	$(BIN)/pytest -n auto -m "not cluster and not model"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m tests.references

test-model: $(READY)
	$(BIN)/pytest -m model

test-cluster: $(READY)
	$(BIN)/python -m tests.cluster.suite

soak: $(READY)
	$(BIN)/pytest tests/soak/crash_examples.py
	$(BIN)/python -m tests.soak

bench: $(READY)
	$(BIN)/python -m tests.benchmarks

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

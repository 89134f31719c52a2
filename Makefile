PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# One worker more than there are cores, since many tests wait on a process.
PYTEST := $(BIN)/pytest -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 8 --dist loadfile
RUNNABLE := .venv/.runnable
READY := .venv/.ready
GITEA := 1.25.5
GITHUB_OPENAPI := 24.0.0
AXE_CORE := 4.14.1
AXE := .cache/axe/.axe-$(AXE_CORE)
OIDC_PROVIDER := 9.16.1
OIDC := .cache/oidc/.oidc-$(OIDC_PROVIDER)
FORGES := .cache/forge/.gitea-$(GITEA) .cache/forge/.github-$(GITHUB_OPENAPI)
# With no bytecode kept, each pytest that a test starts would compile its plugins again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-forge test-programs lint docs test-model test-cluster soak bench compiled

demo: compiled
	@$(BIN)/jr2 demo

test: $(READY) compiled
	$(PYTEST) -m "not long and not forge and not programs and not cluster and not model"

test-long: $(READY) compiled $(AXE) $(OIDC)
	$(PYTEST) -m long

test-forge: $(READY) compiled $(FORGES)
	$(BIN)/pytest -n 2 tests/forge

test-programs: $(READY) compiled
	@$(BIN)/python -m tests.programs.install
	$(BIN)/pytest -m programs tests/programs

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

soak: $(READY) compiled
	$(BIN)/pytest tests/soak/crash_examples.py
	$(BIN)/python -m tests.simulation
	$(BIN)/python -m tests.soak

bench: $(READY) compiled
	$(BIN)/python -m tests.benchmarks $(BENCH)

# Tests start hundreds of processes, and a Sandbox cannot write bytecode for the source that it mounts.
compiled: $(RUNNABLE)
	@$(BIN)/python -m compileall -q jr2_trio harness

.cache/forge/.gitea-$(GITEA):
	@command -v micromamba >/dev/null || { echo "Install micromamba, which gets Gitea from conda-forge." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/forge/gitea" --channel conda-forge gitea=$(GITEA)
	@touch $@

.cache/forge/.github-$(GITHUB_OPENAPI):
	npm install --silent --prefix .cache/forge/github --no-package-lock --ignore-scripts @octokit/openapi@$(GITHUB_OPENAPI)
	@touch $@

$(AXE):
	npm install --silent --prefix .cache/axe --no-package-lock --ignore-scripts axe-core@$(AXE_CORE)
	@touch $@

$(OIDC):
	npm install --silent --prefix .cache/oidc --no-package-lock --ignore-scripts oidc-provider@$(OIDC_PROVIDER)
	@touch $@

$(RUNNABLE): pyproject.toml constraints.txt
	@echo "Installing jr2 into .venv. This happens once, and takes about a minute." >&2
	@$(PYTHON) -m venv .venv
	@$(INSTALL) -e .
	@touch $@

$(READY): $(RUNNABLE)
	@echo "Installing the development tools into .venv." >&2
	@$(INSTALL) -e '.[dev]'
	@touch $@

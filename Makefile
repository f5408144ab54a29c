ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python$(shell cat .python-version)
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
PYTEST := -m pytest --numprocesses 2 --dist worksteal

# PyPI's PyTorch for Linux brings 4 GB of CUDA libraries, so a machine without an NVIDIA driver gets the CPU build.
ifeq ($(shell uname -s)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

# $(call environment,DIRECTORY,CONSTRAINTS)
define environment
$(PYTHON) -m venv $(1)
$(if $(TORCH_INDEX),$(1)/$(SCRIPTS)/python -m pip install --no-deps --retries 1 --extra-index-url $(TORCH_INDEX) --constraint $(2) torch)
endef

.PHONY: run test test-minimum lint reports

run: .venv/installed
	$(BIN)/python -m bench run --forecasters cnn,dmd,pod

# The tests start many processes, each of which would compile the source again without its bytecode.
test: .venv/installed-dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# The tests, with each library at the lowest version that pyproject.toml allows.
test-minimum:
	mkdir -p .venv-minimum
	grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > .venv-minimum/constraints
	$(call environment,.venv-minimum,.venv-minimum/constraints)
	.venv-minimum/$(SCRIPTS)/python -m pip install --constraint .venv-minimum/constraints --editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-minimum/$(SCRIPTS)/python $(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reports: .venv/installed-dev .venv-apebench/installed
	$(BIN)/python docs/scripts/publish.py

# APEBench makes its own data, with JAX. It imports SciPy without requiring it.
.venv-apebench/installed:
	$(PYTHON) -m venv .venv-apebench
	.venv-apebench/$(SCRIPTS)/python -m pip install apebench==0.1.1 jax==0.12.2 scipy
	touch $@

.venv/installed: requirements.lock pyproject.toml
	$(call environment,.venv,requirements.lock)
	$(BIN)/python -m pip install --constraint requirements.lock --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --constraint requirements.lock --editable ".[dev]"
	touch $@

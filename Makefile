PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Installed first, so that pip does not go for the newest build of torch.
TORCH ?= torch==2.13.0
# With UV=1, uv installs the rest. That is three times as fast, but it ignores pip's settings.
UV ?=
OLDEST_PYTHON ?= python3.10
OLDEST_VENV ?= .venv-oldest
PARALLEL ?= -n 2 --dist loadgroup

.PHONY: demo test lint gpu doc notebook test-packages test-oldest

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

# Idle threads must sleep, or each process's would spin on the other's core.
test: export OMP_WAIT_POLICY = passive
test: export OPENBLAS_THREAD_TIMEOUT = 4
test: $(VENV)/installed
	$(BIN)/python -m pytest -q $(PARALLEL)

# Uses the Python at hand, whose torch matches the machine's driver.
gpu:
	$(PYTHON) -m benchmarks.gpu

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# SPHINXOPTS="-D plot_gallery=0" builds the pages without running the examples.
doc: $(VENV)/installed-doc
	$(BIN)/python -m sphinx -W --keep-going $(SPHINXOPTS) doc doc/_build/html

notebook: $(VENV)/installed
	MPLBACKEND=agg $(BIN)/python tools/run_snippets.py examples/csv_to_submission.ipynb

test-packages:
	sh tools/check_packages.sh "$(PYTHON)" "$(TORCH)"

test-oldest: $(OLDEST_VENV)/oldest.txt
	$(OLDEST_VENV)/bin/python -m pytest -q $(TESTS)

$(OLDEST_VENV)/oldest.txt: setup.cfg tools/oldest_requirements.py
	$(OLDEST_PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python tools/oldest_requirements.py > $@.new
	$(OLDEST_VENV)/bin/python -m pip install -q -r $@.new
	mv $@.new $@

$(VENV)/installed-doc: $(VENV)/installed
	$(BIN)/python -m pip install -q -e ".[doc]"
	touch $@

$(VENV)/installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "$(TORCH)" $(if $(UV),uv)
	$(BIN)/python -m $(if $(UV),uv) pip install -q -e ".[test,lint]"
	touch $@

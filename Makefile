PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
REALIZATIONS ?= 100
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# Long runs of tests go to one worker, so that fewer fixtures are built twice.
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal
# pip would take a minute to compile every module, so Python keeps those that it uses.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-all pytest pytest-all pytest-oldest lint doc doc-text demo paper check-install

test: pytest lint doc-text
test-all: pytest-all lint doc

# Idle OpenMP threads would spin on the cores that the other tests need.
pytest pytest-all pytest-oldest: export OMP_WAIT_POLICY = passive

# Tests run side by side, so threads within one would only queue for the cores.
pytest: export OMP_NUM_THREADS = 1

pytest: $(INSTALLED)
	$(BIN)/pytest $(IN_PARALLEL) -m "not exhaustive"

pytest-all: $(INSTALLED)
	$(BIN)/pytest $(IN_PARALLEL)

# On every minimum that pyproject.toml declares.
pytest-oldest: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest $(IN_PARALLEL)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# From scratch, so that no stale page hides a warning or a broken example.
doc doc-text: $(INSTALLED)
	rm -rf doc/_build doc/api doc/gallery
	$(BIN)/sphinx-build --fail-on-warning --quiet $(DOC_OPTIONS) doc doc/_build/html

doc-text: DOC_OPTIONS = --define plot_gallery=0

# Text only: a figure's window would wait to be closed.
demo: export MPLBACKEND = agg
demo: export PYTHONWARNINGS = ignore:FigureCanvasAgg is non-interactive
demo: $(INSTALLED)
	$(BIN)/python examples/tuning_cfr.py
	$(BIN)/python examples/comparing_methods.py
	$(BIN)/python examples/writing_a_report.py

paper: $(INSTALLED)
	$(BIN)/python -m benchmarks paper table --realization-count $(REALIZATIONS)

check-install: $(INSTALLED)
	tools/check_install.sh $(PYTHON) $(BIN)/mypy

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

$(OLDEST)/.installed: pyproject.toml tools/oldest.py
	$(PYTHON) -m venv --clear $(OLDEST)
	$(PYTHON) tools/oldest.py > $(OLDEST)/minimums.txt
	$(OLDEST)/bin/pip install --quiet --requirement $(OLDEST)/minimums.txt --editable '.[dev]'
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests run side by side, so each keeps to one thread.
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

.PHONY: rings test lint

rings: $(VENV)/installed
	$(BIN)/python train.py experiment=rings

test: $(VENV)/installed-for-tests
	$(ONE_THREAD) $(BIN)/pytest -q -n auto --dist loadfile

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[test,lint]'
	touch $@ $(VENV)/installed

# Unless PYTHON is given, take the first of these that is new enough. The last try is made outside
# the checkout, where .python-version cannot hide the only interpreter that pyenv has.
NEW_ENOUGH := -c 'import sys; sys.version_info < (3, 14) or print(sys.executable)' 2>/dev/null
ifndef PYTHON
PYTHON := $(firstword $(shell python3.14 $(NEW_ENOUGH); python3 $(NEW_ENOUGH); \
	python3.15 $(NEW_ENOUGH); cd / && python3 $(NEW_ENOUGH)))
endif

# Each interpreter has its own environment, such as .venv-3.15, or .venv-3.15t without the GIL.
VERSION := $(if $(PYTHON),$(shell $(PYTHON) -c \
	'import sys; sys.version_info < (3, 14) or print("%d.%d" % sys.version_info[:2] + sys.abiflags)'))
ifeq ($(VERSION),)
$(error Python 3.14 or later is needed. Name it like this: make demo PYTHON=python3.15)
endif
VENV := .venv-$(VERSION)
BIN := $(VENV)/bin
AEON := .venv-aeon-$(VERSION)

WORKERS ?= 2
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal
# Python compiles what it imports, a small part of what is installed. It must keep the result, or
# every process compiles torch again.
INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo env aeon docs lint quick test

demo: env
	$(BIN)/python examples/stars.py --out out

env: $(VENV)/ready

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(INSTALL) --editable ".[plot,onnx,frames,dask]" --group dev
	touch $@

aeon: $(AEON)/ready

$(AEON)/ready: pyproject.toml
	$(PYTHON) -m venv $(AEON)
	$(AEON)/bin/python $(INSTALL) --group aeon
	touch $@

docs: env
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

quick: env
	$(PYTEST) -m "not slow and not quality"

test: docs lint
	$(PYTEST)

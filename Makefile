PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
TORCH := torch==2.13.0
WORKERS ?= 2
PYTEST := pytest --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo test test-oldest docs

# torch goes in first and pinned, so that no other package chooses a build of it.
$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# Each lower bound in pyproject.toml becomes a pin, but for those of torch and the build tool.
# Later pyparsing and pytest warn about the oldest matplotlib and scikit-learn, which fails tests.
$(OLDEST)/ready: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	grep -oE '"[^">]+>=[0-9.]+' $< | sed -E '/"(torch|setuptools)>/d; s/"|\[.*\]//g; s/>=/==/' \
		> $(OLDEST)/pins.txt
	printf '%s\n' 'pyparsing<3.3' 'pytest<9.1' >> $(OLDEST)/pins.txt
	$(OLDEST)/bin/pip install --quiet $(TORCH)
	$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/pins.txt --editable ".[dev]"
	touch $@

demo: $(VENV)/ready
	$(BIN)/python examples/stars.py --out out

docs: $(VENV)/ready
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	OMP_NUM_THREADS=1 $(BIN)/$(PYTEST)

test-oldest: $(OLDEST)/ready
	OMP_NUM_THREADS=1 $(OLDEST)/bin/$(PYTEST)

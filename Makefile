PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: demo test test-brokers test-image test-lowest lint kafka bench

# The install has no bytecode, so Python must be free to write that of the modules that we import.
demo: .venv/installed
	PYTHONDONTWRITEBYTECODE= $(BIN)/prmonitor demo

# The kernels are compiled first, or both processes would do it.
test: .venv/installed-dev
	$(BIN)/prmonitor compile
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-brokers: .venv/installed-dev
	$(BIN)/python -m tests.kafka.brokers

test-image: .venv/installed-dev
	$(BIN)/pytest tests/export/image.py

# Another numba would overwrite the compiled code beside the source.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(abspath $(LOWEST))/kernels $(LOWEST)/bin/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/installed-dev
	$(BIN)/python -m tests.support.kafka

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The bytecode of every module would take 60 MB.
.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,registry]'
	touch $@ .venv/installed

# Our direct dependencies at their floors; the test tools at the newest versions that fit them.
$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--extra registry --output-file $(LOWEST)/floors.txt pyproject.toml
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/floors.txt \
		--editable '.[dev,registry]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are first used, which is quicker than compiling all at the install.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow mutate lint bench accuracy soak fuzz

demo: .venv/aggregator.installed
	@$(BIN)/msprof-agent demo

test: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 8 -m 'not slow' $(ARGS)

test-slow: .venv/test.installed
	$(BIN)/pytest -n auto --maxprocesses 8 -m slow $(ARGS)

mutate: .venv/mutate.installed
	$(BIN)/python -m tests.mutate $(ARGS)

lint: .venv/ci.installed .tools/page/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/python -m tests.web.payload_types > .tools/page/payloads.d.ts
	.tools/page/node_modules/.bin/tsc --project jsconfig.json
	.tools/page/node_modules/.bin/biome check --error-on-warnings

# In an environment of its own, since pyarrow would spend time importing the tests' pandas.
bench:
	$(PYTHON) -m venv .tools/bench
	.tools/bench/bin/pip install --quiet --disable-pip-version-check --editable '.[aggregator]' playwright psutil pytest
	.tools/bench/bin/python -m benchmarks $(ARGS)

accuracy: .venv/test.installed
	$(BIN)/python -m benchmarks.accuracy $(ARGS)

soak: .venv/test.installed
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: .venv/fuzz.installed
	$(BIN)/python -m tests.fuzz $(ARGS)

.tools/page/installed: Makefile
	npm install --silent --prefix .tools/page --no-package-lock --no-save typescript@5.9.3 @biomejs/biome@2.6.11
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@

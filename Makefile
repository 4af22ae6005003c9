PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin

.PHONY: demo test lint bench bundle screenshot

demo: .venv/.demo
	$(BIN)/xai-widgets demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile --device $(DEVICE) $(ARGS)

lint: .venv/.dev js/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	cd js && npm run --silent check

bench: .venv/.bench
	$(BIN)/python -m benchmarks.speed --device $(DEVICE) $(ARGS)

bundle: js/node_modules
	cd js && npm run --silent build

screenshot: .venv/.dev
	$(BIN)/python -m scripts.screenshot

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra.
.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

js/node_modules: js/package-lock.json
	cd js && npm ci
	touch $@

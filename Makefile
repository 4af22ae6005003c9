PYTHON ?= python3
DEVICE ?= cpu
BIN := .venv/bin

OVERLAYS := build/packages/colab build/packages/oldest

.PHONY: demo test quick oldest lint bench bundle screenshot

demo: .venv/.demo
	@echo "Starting JupyterLab. Run the first cell there with Shift+Enter; Ctrl+C here stops the server."
	$(BIN)/xai-widgets demo $(ARGS)

test: .venv/.dev js/node_modules $(OVERLAYS)
	cd js && npm test --silent
	$(BIN)/pytest -n 2 --dist loadfile --device $(DEVICE) $(ARGS)

quick: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile --device $(DEVICE) -m "not slow" $(ARGS)

oldest: build/packages/oldest
	PYTHONPATH=$(CURDIR)/$< $(MAKE) quick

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
	@echo "Making the virtual environment .venv"
	$(PYTHON) -m venv .venv

# One stamp for each extra.
.venv/.%: pyproject.toml | $(BIN)/python
	@echo "Installing xai-widgets[$*] into .venv. The first time takes several minutes, most of them for PyTorch."
	@echo "pip shows each download, and is then quiet while it unpacks them."
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@

# Other versions of the packages, to go before the environment's own on PYTHONPATH. A second torch would cost gigabytes.
build/packages/%: .ci/%.txt | .venv/.dev
	rm -rf $@ $@.partial
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $@.partial $$(grep -Ev '^(#|torch=)' $<)
	mv $@.partial $@

js/node_modules: js/package-lock.json
	cd js && npm ci
	touch $@

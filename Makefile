PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-kubelet bench lint manifests docs

demo: $(VENV)/installed
	@$(BIN)/regang-sandbox demo

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not kubelet"

test-kubelet: $(VENV)/installed
	$(BIN)/pytest -m kubelet tests/kubelet

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

manifests: $(VENV)/installed
	$(BIN)/python hack/manifests.py

docs: $(VENV)/installed
	$(BIN)/python hack/docs.py

$(VENV)/installed: pyproject.toml
	@echo "Installing regang and its development tools into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@

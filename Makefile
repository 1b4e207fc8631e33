PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin

# The oldest version that the manual claims. `make test` runs on the newest.
KUBERNETES ?= 1.30
# Installing, retrying each kind of failure, an outage, and keeping a gang's room on a full cluster.
CORE_TESTS := tests/retries/test_gains.py \
	tests/retries/test_lost_nodes.py::test_a_step_whose_node_is_taken_away_is_retried \
	tests/admission/test_webhooks.py::test_while_regang_is_down_only_a_rejection_waits \
	tests/gangs/test_kept_nodes.py::test_scene \
	tests/scheduler/test_placeholders.py \
	tests/install/test_removal.py

.PHONY: demo test test-kubernetes test-cluster bench lint lock manifests docs

demo: $(VENV)/installed
	@$(BIN)/regang-sandbox demo

test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not cluster"

test-kubernetes: $(VENV)/installed
	REGANG_SANDBOX_KUBERNETES=$(KUBERNETES) $(BIN)/pytest -n 2 --dist loadfile $(CORE_TESTS)

test-cluster: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist loadfile tests/cluster

bench: $(VENV)/installed
	$(BIN)/python -m benchmarks

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

lock: $(VENV)/installed
	$(BIN)/uv pip compile --quiet --upgrade --generate-hashes --python-platform linux \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

manifests: $(VENV)/installed
	$(BIN)/python hack/manifests.py

docs: $(VENV)/installed
	$(BIN)/python hack/docs.py

$(VENV)/installed: pyproject.toml
	@echo "Installing regang and its development tools into $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@

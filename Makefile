VENV ?= .venv
PYTHON ?= python$(shell cat .python-version)
BIN = $(VENV)/bin
# See the dependency group `rq-scheduler` in pyproject.toml.
RQ_SCHEDULER_DIRECTORY = $(abspath $(VENV))/rq-scheduler
PYTEST_NO_TESTS_COLLECTED = 5

.PHONY: demo test test-main test-rq-scheduler simulate lint bench

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

test: test-main test-rq-scheduler

test-main: $(VENV)/has-dev $(VENV)/has-tracing $(VENV)/has-celery-batches
	$(BIN)/pytest -n 4 $(ARGS) $(ALLOW_EMPTY_SELECTION)

test-rq-scheduler: $(VENV)/has-dev $(VENV)/has-rq-scheduler
	PYTHONPATH="$(RQ_SCHEDULER_DIRECTORY)" PATH="$(RQ_SCHEDULER_DIRECTORY)/bin:$$PATH" \
		$(BIN)/pytest $(ARGS) -m rq_scheduler $(ALLOW_EMPTY_SELECTION)

# ARGS may select tests in only one of the two pytest runs.
ALLOW_EMPTY_SELECTION = $(if $(ARGS),|| test $$? = $(PYTEST_NO_TESTS_COLLECTED))

simulate: $(VENV)/has-dev
	$(BIN)/python -m tests.simulation $(ARGS)

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-dev $(VENV)-peer/has-peer
	$(BIN)/python -m benchmarks $(VENV)-peer/bin/python $(ARGS)

$(BIN)/python $(VENV)-peer/bin/python:
	$(PYTHON) -m venv $(@:/bin/python=)

$(VENV)/has-demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[apscheduler,web]'
	touch $@

$(VENV)/has-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/has-rq-scheduler: pyproject.toml | $(BIN)/python
	rm -rf "$(RQ_SCHEDULER_DIRECTORY)"
	$(BIN)/pip install --quiet --no-deps --target "$(RQ_SCHEDULER_DIRECTORY)" --group rq-scheduler
	touch $@

$(VENV)/has-tracing: pyproject.toml | $(BIN)/python
	rm -rf "$(VENV)/tracing"
	$(BIN)/pip install --quiet --target "$(VENV)/tracing" --group tracing
	touch $@

$(VENV)/has-celery-batches: pyproject.toml | $(BIN)/python
	rm -rf "$(VENV)/celery-batches"
	$(BIN)/pip install --quiet --no-deps --target "$(VENV)/celery-batches" --group celery-batches
	touch $@

# cronwatch-sdk also provides the package `cronwatch`, so it requires a separate environment.
$(VENV)-peer/has-peer: | $(VENV)-peer/bin/python
	$(@D)/bin/pip install --quiet 'cronwatch-sdk[apscheduler,celery,postgres]' 'celery[redis]' packaging
	touch $@

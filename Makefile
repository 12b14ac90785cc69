PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint findings gpu

demo: .venv/installed
	$(BIN)/pblab experiment demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "slow and not long"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

findings: .venv/installed
	$(BIN)/pytest --numprocesses 2 -m long
	.ci/findings

gpu:
	@PYTHON=$(PYTHON) .ci/gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[data,test,lint]"
	touch $@

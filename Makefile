# Every target installs what it needs into .venv, starting from a bare Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
EXPORT := $(BIN)/uv export --quiet --no-header --no-hashes --no-annotate --no-emit-project

.PHONY: demo install test quick compat lint format generate lock

demo: .venv/.runtime  ## Gate two bundled example apps
	@$(BIN)/evals demo

install: .venv/.runtime  ## Put the `evals` command in .venv/bin

test: .venv/.dev  ## Every test; those whose outside program is missing are skipped
	$(BIN)/pytest -q -n auto --dist loadgroup $(ARGS)

quick: .venv/.dev  ## The tests that need no outside program
	$(BIN)/pytest -q -n auto -m "not slow" $(ARGS)

compat: .venv/.dev  ## Checks against peers, frameworks and old versions, which they install
	$(BIN)/pytest -q tests/compat $(ARGS)

lint: .venv/.dev  ## Style, types, the import rules and the contract
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/generate --check
	$(BIN)/buf lint

format: .venv/.dev
	$(BIN)/ruff check --fix --quiet
	$(BIN)/ruff format --quiet

generate: .venv/.dev  ## Both clients from proto/, and the pages' assets
	scripts/generate
	scripts/build-web

lock: $(BIN)/uv  ## Pin today's versions in requirements/
	$(EXPORT) --no-dev --output-file requirements/runtime.txt
	$(EXPORT) --no-dev --all-extras --output-file requirements/extras.txt
	$(EXPORT) --all-extras --output-file requirements/dev.txt
	rm -f uv.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv

.venv/.runtime .venv/.dev: .venv/.%: requirements/%.txt pyproject.toml | $(BIN)/uv
	$(INSTALL) --requirement $< --editable .
	@touch $@

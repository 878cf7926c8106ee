# Each target makes its own virtual environment, so all that it needs is Python 3.11 or later.

NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && exit; done; echo python3)
# Tests on the lab mostly wait, so there are more workers than a small machine has cores.
PYTEST_ARGS ?= -n 4 --dist loadfile --no-loadscope-reorder
SEED ?= 1
VM_TESTS ?= tests/vm
# The tests start drmon a thousand times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help run deb test test-lowest test-vm faults reconcile findings bench lint schemas dashboards clean

help:
	@echo 'make run      start drmon with a few demo jobs (UP_ARGS adds flags)'
	@echo 'make deb      build the Debian package in dist/ (DEB_PYTHON=3.13 for Debian 13, 3.11 for 12)'
	@echo 'make deb DEB_EXPORT=yes  the same with pyarrow, for the machine that runs drmon export'
	@echo 'make test     run the tests (PYTEST_ARGS chooses among them)'
	@echo 'make test-lowest  try the link and every import on the lowest versions allowed'
	@echo 'make test-vm  test the package in an emulated Debian 13 machine, as root (VM_TESTS chooses)'
	@echo 'make faults   run the long fault test, as root (SEED chooses its faults)'
	@echo 'make reconcile  check every figure against real jobs, as root (SEED chooses them)'
	@echo 'make findings  stage leaks, stopped ranks and healthy jobs, as root (SEED chooses them)'
	@echo 'make bench    run the benchmarks, for about an hour (BENCH names some of them)'
	@echo 'make lint     check style, types and imports'
	@echo 'make schemas  write schemas/json/ from the message types'
	@echo 'make dashboards  write deploy/grafana/dashboards/ from dashboards/'
	@echo 'make clean    remove the environments that these targets made'

run: .venv-run/installed
	@exec .venv-run/bin/drmon up --demo $(UP_ARGS)

deb: .venv-deb/installed
	@.venv-deb/bin/python -m deb --python '$(DEB_PYTHON)' --architecture '$(DEB_ARCH)' \
		$(if $(filter yes,$(DEB_EXPORT)),--export)

test: .venv-test/installed
	.venv-test/bin/python -m pytest $(PYTEST_ARGS)

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/python -m pytest tests/bus/mqtt tests/dependencies

test-vm: .venv-test/installed
	DRMON_TEST_NO_SKIPS=1 .venv-test/bin/python -m pytest $(VM_TESTS)

faults: .venv-test/installed
	DRMON_TEST_NO_SKIPS=1 FAULTS_RUN=long FAULTS_SEED=$(SEED) \
		.venv-test/bin/python -m pytest -s tests/system/test_faults.py

reconcile: .venv-test/installed
	DRMON_TEST_NO_SKIPS=1 RECONCILE_RUN=long RECONCILE_SEED=$(SEED) \
		.venv-test/bin/python -m pytest -n 2 --dist loadfile -rP --show-capture=stdout tests/reconcile

findings: .venv-test/installed
	DRMON_TEST_NO_SKIPS=1 FINDINGS_RUN=long FINDINGS_SEED=$(SEED) .venv-test/bin/python -m pytest \
		-n 2 --dist loadfile -rP --show-capture=stdout -k 'not first_finding' tests/findings

bench: .venv-test/installed
	.venv-test/bin/python -m benchmarks $(BENCH)

lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy --strict
	.venv-lint/bin/mypy --strict benchmarks deb
	.venv-lint/bin/lint-imports

schemas: .venv-run/installed
	rm -f schemas/json/*.json
	.venv-run/bin/python -c 'import pathlib, drmon_schemas.json_schema as s; \
	[pathlib.Path("schemas/json", name).write_bytes(text) for name, text in s.files().items()]'

dashboards: .venv-test/installed
	.venv-test/bin/python -m dashboards

clean:
	rm -rf .venv-run .venv-deb .venv-test .venv-lowest .venv-lint

# Each dependency in pyproject.toml, pinned to its floor.
FLOORS = $(shell $(PYTHON) -c 'import tomllib; \
	project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*(each.split(",")[0].replace(">=", "==") for each in project["dependencies"]))')
TEST_RUNNER = $(shell grep -E '^(hypothesis|pytest|pytest-asyncio)==' constraints.txt)

VERSIONS = --constraint constraints.txt
.venv-lowest/installed: VERSIONS = $(FLOORS) $(TEST_RUNNER)
.venv-deb/installed: EXTRA := [deb]
.venv-test/installed: EXTRA := [test]
.venv-lint/installed: EXTRA := [lint]

.venv-%/installed: pyproject.toml constraints.txt
	@$(PYTHON) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "drmon needs Python 3.11 or later, and $(PYTHON) is" \
			"$$($(PYTHON) -V 2>&1 | grep '^Python' || echo missing);" \
			"name another with: make PYTHON=/path/to/python" >&2; exit 1; }
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		$(VERSIONS) --editable '.$(EXTRA)'
	@touch $@

PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14
SLURMS ?= $(wildcard /opt/slurm-*)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-all test-lab test-slow test-thorough test-nfs test-preemption test-slurm test-installed test-newest test-oldest lint

demo: $(READY)
	$(BIN)/rayjobs demo

test: $(READY)
	$(BIN)/python -m pytest -m 'not slow' --numprocesses=auto --maxprocesses=4 --dist=loadfile

# Side by side, since the lab's tests spend half of their time waiting.
test-all: test
	$(MAKE) --jobs=2 --output-sync test-lab test-slow

test-lab: $(READY)
	$(BIN)/python -m pytest tests/lab -m 'not thorough'

test-slow: $(READY)
	$(BIN)/python -m pytest -m 'slow and not thorough' --ignore tests/lab

# Further cases of long tests, of which the targets above run one.
test-thorough: $(READY)
	$(BIN)/python -m pytest -m thorough --ignore tests/lab/nfs --ignore tests/lab/test_preemption.py

# Every test on NFS, of which `test-lab` has a short set.
test-nfs: $(READY)
	for version in 3 4.2; do RAYJOBS_TEST_NFS=vers=$$version,actimeo=3600 $(BIN)/python -m pytest tests/lab/nfs || exit; done

# Seven preemptions of each kind of job, on those of SLURMS that are 24.05 or later.
test-preemption: $(READY)
	@[ -n "$(SLURMS)" ] || echo "SKIPPED: no other Slurm is in SLURMS"
	for prefix in $(SLURMS); do RAYJOBS_TEST_SLURM=$$prefix $(BIN)/python -m pytest tests/lab/test_preemption.py || exit; done

# A short set on the other Slurms whose prefixes are in SLURMS.
test-slurm: $(READY)
	@[ -n "$(SLURMS)" ] || echo "SKIPPED: no other Slurm is in SLURMS"
	for prefix in $(SLURMS); do RAYJOBS_TEST_SLURM=$$prefix $(BIN)/python -m pytest -m every_slurm || exit; done

test-installed: $(READY)
	$(MAKE) --jobs=2 --output-sync test-newest test-oldest

test-newest: $(READY)
	tests/installed.sh $(NEWEST_PYTHON) highest

test-oldest: $(READY)
	tests/installed.sh $(OLDEST_PYTHON) lowest-direct

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck .ci/run $$(git ls-files '*.slurm' '*.sh')

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

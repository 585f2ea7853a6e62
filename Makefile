# Each target sets up its own environment.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
CHECK := .venv-check

.PHONY: demo test lint gpu-check

demo: $(READY)
	$(BIN)/rdfs demo --out rdfs-demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(READY): pyproject.toml .python-version
	python$(shell cat .python-version) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

gpu-check: $(CHECK)/.ready
	@test -n "$$IMAGES" || { echo "usage: make gpu-check IMAGES=DIR [OPTIONS=--quick]"; exit 2; }
	$(CHECK)/bin/python scripts/benchmarks/gpu_check.py "$$IMAGES" --force $(OPTIONS)

# This environment sees the packages of $(PYTHON), so the torch that is installed is the one checked.
$(CHECK)/.ready: pyproject.toml
	$(PYTHON) -m venv $(CHECK)
	$(PYTHON) -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
		> "$$($(CHECK)/bin/python -c 'import site; print(site.getsitepackages()[0])')/outer.pth"
	$(CHECK)/bin/pip freeze --all | grep '^torch==' > $(CHECK)/constraints.txt || true
	$(CHECK)/bin/pip install --quiet -c $(CHECK)/constraints.txt --editable . pytest pytest-xdist
	touch $@

PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: -c constraints.txt --no-compile
# pip would compile on one core, and include the libraries' tests. Some libraries hold files that do not compile.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x "/tests/" .venv/lib || true
HAS_VERSION := -c 'import sys; sys.exit(sys.version_info[:2] != tuple(map(int, "$(PYTHON_VERSION)".split("."))))'
DATA ?= ../shared/data
SPLITS := --validation-from 2003-06-01 --test-from 2003-07-01
TRAIN_DOWNSCALER = OMP_NUM_THREADS=1 $(BIN)/stormgen train-downscaler $(DATA)/germany_2019 \
	--validation-from 2019-07-16 --test-from 2019-07-27
TRAIN_CORRECTOR = OMP_NUM_THREADS=1 $(BIN)/stormgen train-corrector $(DATA)/harvey_2017/imerg \
	--validation-from 2017-08-31 --test-from 2017-09-02

.PHONY: demo test lint docs reference model ordinary-model paper-model downscaler corrector precipdiff venv install install-dev

demo: install
	$(BIN)/stormgen demo --out demo

test: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --durations 20

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev
	$(BIN)/mkdocs build --strict

reference: install
	$(BIN)/python scripts/generate_reference.py

# Creates .venv, or replaces one that has another version of Python.
venv:
	@$(BIN)/python $(HAS_VERSION) 2>/dev/null && exit 0; \
	if ! $(PYTHON) $(HAS_VERSION) 2>/dev/null; then \
		echo "StormGen needs Python $(PYTHON_VERSION), and '$(PYTHON)' is absent or another version." \
			"Install it from https://www.python.org/downloads/ or with 'uv python install $(PYTHON_VERSION)'," \
			"or give its path: make PYTHON=/path/to/python$(PYTHON_VERSION)" >&2; \
		exit 1; \
	fi; \
	$(PYTHON) -m venv --clear .venv

# The marker files are examined by a second make, because `venv` may just have deleted them.
install: venv
	@$(MAKE) --no-print-directory --silent .venv/installed

install-dev: venv
	@$(MAKE) --no-print-directory --silent .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing StormGen into .venv"
	$(INSTALL) -e .
	@$(COMPILE)
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	@echo "Installing StormGen and its development tools into .venv"
	$(INSTALL) -e ".[dev]"
	@$(COMPILE)
	touch $@ .venv/installed

# Remakes the shipped weights. DATA holds the records that the model card names.
model: install
	$(BIN)/python benchmarks/storm_catalogs.py $(DATA) build/catalogs
	OMP_NUM_THREADS=1 $(BIN)/stormgen train build/catalogs/training/* --preset cascade --minutes 115 \
		--out src/stormgen/models/cascade.safetensors

paper-model: install
	$(BIN)/python benchmarks/storm_catalogs.py $(DATA) build/catalogs
	OMP_NUM_THREADS=1 $(BIN)/stormgen train build/catalogs/training/* --preset paper --minutes 75 \
		--out build/paper.safetensors
	OMP_NUM_THREADS=1 $(BIN)/torchrun --nproc-per-node 2 -m stormgen train build/catalogs/training/* \
		--from build/paper.safetensors --minutes 83 --out src/stormgen/models/paper.safetensors

ordinary-model: install
	$(BIN)/stormgen catalog $(DATA)/germany_2019 --out build/germany
	$(BIN)/stormgen catalog $(DATA)/iowa_storms/catalog_96x144.nc $(SPLITS) --out build/iowa_a
	$(BIN)/stormgen catalog $(DATA)/iowa_storms/catalog_75x156.nc $(SPLITS) --out build/iowa_b
	OMP_NUM_THREADS=1 $(BIN)/stormgen train build/germany build/iowa_a build/iowa_b --minutes 160 \
		--out build/fast.safetensors
	$(BIN)/python scripts/prune_fast.py build/fast.safetensors src/stormgen/models/fast.safetensors

downscaler: install
	mkdir -p build
	$(TRAIN_DOWNSCALER) --minutes 60 --out build/downscaler.safetensors
	$(TRAIN_DOWNSCALER) --minutes 8 --from build/downscaler.safetensors \
		--extra-radar $(DATA)/heavy_storms/southeast --extra-radar $(DATA)/heavy_storms/iowa \
		--out src/stormgen/models/downscaler.safetensors

corrector: install
	$(TRAIN_CORRECTOR) --radar $(DATA)/harvey_2017/mrms_10km.nc --keep-volume --minutes 5 \
		--out src/stormgen/models/corrector.safetensors

precipdiff: install
	$(TRAIN_DOWNSCALER) --preset paper --widths 16,32,64 --minutes 13 \
		--out src/stormgen/models/paper_downscaler.safetensors
	$(TRAIN_CORRECTOR) --radar $(DATA)/harvey_2017/mrms_4km --preset paper --widths 16,32,64 --minutes 8 \
		--out src/stormgen/models/paper_corrector.safetensors

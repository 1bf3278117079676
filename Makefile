# Each target first makes what it needs. Only Python 3.10 or newer and make must be there.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .peers
PYTEST_ARGS ?= -n 2
FUZZ_SECONDS ?= 600
OLDEST := $(abspath $(PEERS))/pythons/3.10
NEWEST := $(abspath $(PEERS))/pythons/3.14

BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --quiet --tb=short --disable-warnings
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix

# Without cached bytecode, each command would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-pythons test-lowest coverage record lint bench fuzz peers

demo: $(VENV)/.product
	cd egs/demo && KALDI_SHAR_PYTHON=$(BIN)/python ./run.sh

test: $(VENV)/.test
	@$(PYTEST) $(PYTEST_ARGS)

# What a new clone tests: it fails if 15% of the tests skip, or if under 85% of the lines are run.
coverage: $(VENV)/.test
	@$(PYTEST) --no-peers --max-skipped=15 --cov --cov-config=tests/coverage.ini $(PYTEST_ARGS)

# Ask real Kaldi again for the answers that the tests use where it is absent. This also needs micromamba.
record: $(VENV)/.test $(PEERS)/kaldi/bin/copy-feats
	rm -f tests/fixtures/kaldi/*.json
	$(PYTEST) --record-kaldi $$(grep -rlE '^(from|import) answers' tests --include='test_*.py')

# The tests that need no peer on the oldest Python, and with their coverage on the newest, where counting costs least.
# This also needs micromamba.
test-pythons: $(OLDEST)/bin/python $(NEWEST)/bin/python
	$(MAKE) test PYTHON=$(OLDEST)/bin/python VENV=$(OLDEST)/venv PYTEST_ARGS='--no-peers $(PYTEST_ARGS)'
	$(MAKE) coverage PYTHON=$(NEWEST)/bin/python VENV=$(NEWEST)/venv

# The oldest Python with the lowest declared versions, without the torch and lhotse extras. This also needs micromamba.
test-lowest: $(OLDEST)/bin/python
	$< -m venv $(PEERS)/lowest
	$(PEERS)/lowest/bin/python -m pip install --quiet --constraint tests/lowest.txt \
	  --editable '.[test,remote,dask,plot,parquet,xlsx,ffmpeg]'
	KALDI_SHAR_REQUIRE_PEERS= $(PEERS)/lowest/bin/python -m pytest $(PYTEST_ARGS) \
	  tests/streams tests/support tests/codecs tests/formats

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: peers
	$(BIN)/python egs/benchmark/run.py

fuzz: $(VENV)/.fuzz
	$(BIN)/python tests/fuzz/run.py --seconds $(FUZZ_SECONDS)

# The real programs that the tests compare us with. This also needs micromamba.
peers: $(VENV)/.peers $(PEERS)/kaldi/bin/copy-feats $(PEERS)/seaweedfs/bin/weed $(PEERS)/lhotse2/lhotse \
  $(PEERS)/nemo/nemo
	@for tool in sox ffmpeg espeak-ng sctk chromium; do \
	  command -v $$tool >/dev/null || echo "$$tool is missing: install it with your system's package manager"; \
	done

$(VENV)/pyvenv.cfg:
	@echo Installing into $(VENV)
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(VENV)/pyvenv.cfg
	@$(INSTALL) --editable .
	@touch $@

# fsspec and aiohttp are the small part of the `remote` extra, and enough for the tests of web servers.
$(VENV)/.test: $(VENV)/.product
	@$(INSTALL) --editable '.[test]' fsspec aiohttp
	@touch $@

$(VENV)/.lint $(VENV)/.fuzz: $(VENV)/.%: $(VENV)/.product
	@$(INSTALL) --editable '.[$*]'
	@touch $@

$(VENV)/.peers: tests/peers.txt $(VENV)/.test
	@$(INSTALL) torch==2.13.0
	@$(INSTALL) --editable '.[all]' --requirement tests/peers.txt
	@touch $@

$(PEERS)/kaldi/bin/copy-feats:
	$(CONDA) $(abspath $(PEERS))/kaldi 'kaldi=5.5.1172=cpu*'

$(abspath $(PEERS))/pythons/%/bin/python:
	$(CONDA) $(abspath $(PEERS))/pythons/$* python=$*

$(PEERS)/seaweedfs/bin/weed:
	$(CONDA) $(abspath $(PEERS))/seaweedfs seaweedfs

$(PEERS)/lhotse2/lhotse: | $(VENV)/pyvenv.cfg
	@$(INSTALL) --no-deps --target $(PEERS)/lhotse2 lhotse==2.0.0a7

# Only its reader of tarred sets is used, which needs little beyond Lhotse.
$(PEERS)/nemo/nemo: | $(VENV)/pyvenv.cfg
	@$(INSTALL) --no-deps --target $(PEERS)/nemo nemo_toolkit==3.0.0

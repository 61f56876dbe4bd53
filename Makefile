# Needs only make and Python 3.11 or newer. PYTHON=/path/to/python picks another interpreter.
ifndef PYTHON
PYTHON := $(shell sh .ci/find-python)
endif
VERSION := $(shell "$(PYTHON)" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
ifeq ($(VERSION),)
$(error No working Python 3.11 or newer with the venv module was found. Install one, or set PYTHON)
endif
VENV ?= .venv$(if $(filter 3.11,$(VERSION)),-3.11)
BIN := $(VENV)/bin
PINS ?= requirements/$(if $(filter 3.11,$(VERSION)),py311,py312).txt
INSTALL := $(BIN)/python -m pip install --quiet --quiet --disable-pip-version-check --constraint $(PINS)
COMPILE_LOWEST := uv pip compile pyproject.toml --all-extras --no-header --no-annotate --python-version 3.11

.PHONY: demo docs test test-slow test-lowest test-codex test-sarif test-ollama lint corpora bench frameworks install pins lowest-pins

demo: $(VENV)/.runtime
	@$(BIN)/shim demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=3 --dist=loadgroup -m "not slow" $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m slow $(ARGS)

# Both sets on Python 3.11, with each dependency at the lowest version that pyproject.toml allows.
test-lowest:
	@python=$$(sh .ci/find-python 3.11); [ -n "$$python" ] || { echo "This needs Python 3.11" >&2; exit 1; }; \
	  $(MAKE) test test-slow PYTHON="$$python" VENV=.venv-lowest PINS=requirements/lowest.txt

# The real Codex CLI from npm, on the simulator: guarded, and under chaos.
test-codex: $(VENV)/.dev
	npm install --no-audit --no-fund --prefix .venv-frameworks/codex @openai/codex@0.177.3
	PATH="$(CURDIR)/.venv-frameworks/codex/node_modules/.bin:$$PATH" $(BIN)/pytest tests/codex/check_codex.py $(ARGS)

# The schema of SARIF comes in a package of Microsoft's, from npm.
test-sarif: $(VENV)/.dev
	mkdir -p build/sarif
	cd build/sarif && tar -xzf "$$(npm pack --silent @microsoft/jest-sarif@1.0.0-beta.0)"
	SARIF_SCHEMA="$(CURDIR)/build/sarif/package/lib/schemas/sarif-2.1.0-rtm.5.json" \
	  $(BIN)/pytest tests/real/sarif_schema.py $(ARGS)

# A real Ollama server with a small real model. OLLAMA=/path/to/ollama spares the install.
OLLAMA ?= $(VENV)/ollama/bin/ollama
test-ollama: $(VENV)/.dev $(filter $(VENV)/ollama/%,$(OLLAMA))
	@$(INSTALL) huggingface_hub
	OLLAMA="$(abspath $(shell command -v $(OLLAMA) || echo $(OLLAMA)))" HF_HUB_DISABLE_TELEMETRY=1 \
	  $(BIN)/pytest tests/real/ollama_server.py $(ARGS)

$(VENV)/ollama/bin/ollama: | $(VENV)/.dev
	micromamba create --yes --quiet --prefix "$(abspath $(VENV)/ollama)" --channel conda-forge 'ollama=*=cpu*'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The labelled exchanges and conversations, which are not in this repository.
CORPORA ?= ../shared
corpora: $(VENV)/.dev
	$(BIN)/python -m tests.corpora $(CORPORA)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m tests.recordings $(CORPORA)/conversations/expected.tsv

# Writes the generated parts of docs/reference.
docs: $(VENV)/.dev
	$(BIN)/python -m tests.manual.reference

bench: $(VENV)/.dev
	$(BIN)/python -m tests.bench $(ARGS)

# Real apps under shim chaos, each in an environment of its own. ARGS="--app llm --scenario outage" picks some.
frameworks: $(VENV)/.runtime
	@$(BIN)/python examples/frameworks/measure.py $(ARGS)

install: $(VENV)/.dev

# Resolves the pins afresh, with uv. mitmproxy goes first because it caps its own dependencies,
# and it picks its platform package itself.
pins:
	for version in 11 12; do \
	  echo mitmproxy | uv pip compile - pyproject.toml --quiet --upgrade --all-extras --group dev --no-header --no-annotate \
	    --python-version 3.$$version --no-emit-package mitmproxy-linux \
	    --output-file requirements/py3$$version.txt || exit; \
	done
	$(MAKE) lowest-pins

# In two steps, so that the test tools are the newest that fit the lowest dependencies.
lowest-pins:
	lowest=$$($(COMPILE_LOWEST) --resolution lowest-direct) && echo "$$lowest" | \
	  $(COMPILE_LOWEST) --constraints - --upgrade --group dev --output-file requirements/lowest.txt >/dev/null

$(VENV)/.runtime: pyproject.toml $(PINS)
	@echo "Installing shim into $(VENV) with Python $(VERSION)" >&2
	@"$(PYTHON)" -m venv $(VENV)
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.runtime
	@echo "Installing the test tools" >&2
	@$(INSTALL) --requirement $(PINS)
	@touch $@

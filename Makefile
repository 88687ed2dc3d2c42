# make serve ARGS="HuggingFaceTB/SmolLM2-135M-Instruct --port 8080"

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin

.PHONY: serve torch test lint test-quick test-slow test-install test-docs test-exports test-public test-gguf test-clients test-webui test-ray test-docker test-arm test-windows soak bench

serve: .venv/installed
	@$(BIN)/tokenmill serve $(ARGS)

torch: .venv/installed
	$(BIN)/pip install --editable '.[torch]'

# Side by side, since mypy uses one core for a minute.
test: .venv/installed-dev
	@$(MAKE) --no-print-directory --jobs 2 lint test-quick

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32 engines/system
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin engines/system
	$(BIN)/lint-imports

test-quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slow: .venv/installed-dev
	$(BIN)/pytest -m 'slow and not public and not optimum' --numprocesses 2 $(ARGS)

test-install: .venv/installed-dev
	$(BIN)/pytest -m install $(ARGS)

# In a clone, so with only what is committed.
test-docs: .venv/installed-dev
	$(BIN)/pytest -m docs $(ARGS)

test-exports: .venv/installed-dev .venv/optimum/installed
	$(BIN)/pytest -m optimum $(ARGS)

# DATA is a folder of published tokenizers and chat templates: see docs/testing.md.
test-public: .venv/installed-dev
	$(if $(wildcard $(DATA)/chat-templates),,$(error Give DATA=FOLDER, with chat-templates in it))
	PUBLIC_DATA=$(DATA) $(BIN)/pytest -m public $(ARGS)

test-gguf: .venv/installed-dev
	$(if $(wildcard $(LLAMA_CPP)/gguf-py),,$(error Give LLAMA_CPP=FOLDER, with llama.cpp's source))
	LLAMA_CPP=$(LLAMA_CPP) $(BIN)/pytest -m llama_cpp $(ARGS)

# Needs Node.js, Chromium, Firefox and Linux's unshare.
test-clients: export TESTED_COMMAND = $(abspath $(BIN))/tokenmill
test-clients: .venv/installed-dev .venv/clients/installed .venv/aider/installed .venv/sillytavern/installed
	.venv/clients/bin/python -m tests.clients.isolated $(ARGS) || [ $$? = 5 ]  # 5: -k chose none.
	.venv/clients/bin/python -m pytest --confcutdir tests/clients tests/clients -o addopts= \
		--ignore tests/clients/isolated $(ARGS)

# Needs Node.js, Chromium and Linux's unshare.
test-webui: export TESTED_COMMAND = $(abspath $(BIN))/tokenmill
test-webui: .venv/installed-dev .venv/clients/installed .venv/webui/installed
	.venv/clients/bin/python -m tests.clients.isolated tests/clients/isolated/test_open_webui.py $(ARGS)

test-ray: .venv/ray/installed
	.venv/ray/bin/python -m pytest --confcutdir tests/ray tests/ray -o addopts= $(ARGS)

# Needs Docker, or else buildah and root: see docs/testing.md.
test-docker: .venv/installed-dev
	$(BIN)/pytest tests/docker -o addopts= -rs $(ARGS)

# Both need micromamba: see docs/testing.md.
test-arm test-windows: test-%: .venv/installed-dev
	$(BIN)/python -m tests.emulated $* $(ARGS)

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(if $(PYTHON),,$(error Python 3.11 to 3.14 is needed. Install one, or pass PYTHON=/path/to/python))
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv; this takes a minute."
	$(BIN)/pip install --quiet --editable .
	@touch $@

# Compiling torch's files would take longer than installing them, and few are ever imported.
.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ .venv/installed

# Apart from the rest, since Optimum needs transformers 4.
.venv/optimum/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/optimum
	.venv/optimum/bin/pip install --quiet torch==2.13.0 'optimum-onnx[onnxruntime]==0.1.0'
	@touch $@

# Apart too, so that each client gets the versions that it asks for.
.venv/clients/installed: tests/clients/requirements.txt tests/clients/js/package.json | $(BIN)/pip
	$(PYTHON) -m venv .venv/clients
	.venv/clients/bin/pip install --quiet --requirement $<
	cd tests/clients/js && npm install --no-package-lock --no-audit --no-fund --no-update-notifier
	@touch $@

# It pins every one of its dependencies.
.venv/aider/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/aider
	.venv/aider/bin/pip install --quiet aider-chat
	@touch $@

# 2.5 GB. It needs Python 3.11 or 3.12.
.venv/webui/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/webui
	.venv/webui/bin/pip install --quiet --no-compile torch==2.13.0 open-webui==0.12.4
	@touch $@

.venv/sillytavern/installed: | $(BIN)/pip
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund --no-update-notifier sillytavern@1.19.0
	@touch $@

.venv/ray/installed: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv .venv/ray
	.venv/ray/bin/pip install --quiet --editable '.[ray]' openai pytest
	@touch $@

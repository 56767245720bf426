# A thin front for CMake. Every target does the set-up that it needs, into the ignored folder .deps.
# Targets can run side by side: each set-up and each build folder has one rule.

BUILD ?= build
PREFIX ?= /usr/local
MODEL ?= hf:HuggingFaceTB/SmolLM2-135M-Instruct
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
VENV := .deps/venv
C_FILES = $(shell git ls-files '*.c' '*.h')

# CMake's own make has its own number of jobs.
BUILD_WITH_CMAKE = MAKEFLAGS=--no-print-directory cmake --build $(BUILD) --parallel $(JOBS)
# PyTorch's idle threads would spin on the other workers' cores.
PYTEST = DUNLIN_BUILD=$(BUILD) OMP_NUM_THREADS=1 $(VENV)/bin/pytest -q
# Each worker takes whole files, which share their fixtures.
PYTEST_FLAGS ?= --numprocesses $(JOBS) --maxprocesses 8 --dist loadfile

.PHONY: all everything manual run install dist bench clean
.PHONY: test test-full test-unit test-oracle test-faults test-sanitized lint lint-c lint-python format

# ---- The product ----

all: $(BUILD)/CMakeCache.txt
	@$(BUILD_WITH_CMAKE) --target dunlin_cli hello >&2

everything: $(BUILD)/CMakeCache.txt
	@$(BUILD_WITH_CMAKE) >&2

manual: all
	@$(BUILD_WITH_CMAKE) --target dunlin_manual >&2

run: all
	@if [ -t 0 ]; then $(BUILD)/dunlin chat $(MODEL); \
	else $(BUILD)/dunlin run $(MODEL) -p "What is the capital of France?" -n 64; fi

install: manual
	cmake --install $(BUILD) --prefix "$(PREFIX:~/%=$(HOME)/%)"

# The installed tree without the CPU driver, which is three times the size of the rest.
dist: manual
	@set -e; name=dunlin-$$($(BUILD)/dunlin --version | cut -d ' ' -f 2)-$$(uname -sm | tr 'A-Z ' a-z-); \
	rm -rf $(BUILD)/$$name; \
	cmake --install $(BUILD) --prefix $(BUILD)/$$name --component product --strip >/dev/null; \
	tar -czf $(BUILD)/$$name.tar.gz --owner 0 --group 0 --sort name -C $(BUILD) $$name; \
	rm -rf $(BUILD)/$$name; \
	echo $(BUILD)/$$name.tar.gz

bench: all $(VENV)/tests
	$(VENV)/bin/python tools/benchmark.py --dunlin $(BUILD)/dunlin

clean:
	rm -rf $(BUILD) build-sanitized build-fuzz

# ---- Tests and lint ----

test: test-unit test-oracle

# Every combination, where `make test` takes a seeded sample. It takes hours without a GPU.
test-full:
	DUNLIN_TEST_FULL=1 $(MAKE) test

test-unit: everything
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure $(CTEST_FLAGS)

test-oracle: $(VENV)/tests everything
	$(PYTEST) $(PYTEST_FLAGS)

test-faults: $(VENV)/tests everything
	$(PYTEST) tests/oracle/test_faults.py

test-sanitized: $(VENV)/tests
	$(MAKE) BUILD=build-sanitized CMAKE_FLAGS="$(CMAKE_FLAGS) -DDUNLIN_SANITIZE=ON" CTEST_FLAGS="-LE variants" \
	  test-unit test-faults

lint: lint-python lint-c

lint-c: $(BUILD)/CMakeCache.txt $(VENV)/tools
	@$(VENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	sed -n 's/.*"file": "\(.*\.c\)".*/\1/p' $(BUILD)/compile_commands.json | grep -vF "$(abspath $(BUILD))/" | sort -u | \
	  xargs -d '\n' -P $(JOBS) -n 4 $(VENV)/bin/clang-tidy --quiet -p $(BUILD)

lint-python: $(VENV)/tools $(VENV)/tests
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy tools

format: $(VENV)/tools
	$(VENV)/bin/clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format --quiet

# ---- Set-up ----

$(BUILD)/CMakeCache.txt:
	@cmake -S . -B $(BUILD) -DCMAKE_BUILD_TYPE=RelWithDebInfo $(CMAKE_FLAGS) >&2 || { rm -f $@; false; }

$(VENV)/bin/uv:
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/tests $(VENV)/tools: $(VENV)/%: %/requirements.txt | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) -r $<
	@touch $@

include js/web.mk tests/fuzz/fuzz.mk

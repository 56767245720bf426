# A thin front for CMake. Every target does the set-up that it needs, into the ignored folder .deps.

BUILD ?= build
MODEL ?= hf:HuggingFaceTB/SmolLM2-135M-Instruct
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
VENV := .deps/venv
C_FILES = $(shell git ls-files '*.c' '*.h')

PREFIX ?= /usr/local
TOOLCHAIN := --toolchain $(CURDIR)/cmake/sysroot.cmake

.PHONY: all manual install dist run test test-full test-unit test-oracle test-sanitized bench lint format clean

all: $(BUILD)/CMakeCache.txt
	@cmake --build $(BUILD) --parallel $(JOBS) --target dunlin_cli hello >&2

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

manual: all
	@cmake --build $(BUILD) --target dunlin_manual >&2

run: all
	@if [ -t 0 ]; then $(BUILD)/dunlin chat $(MODEL); \
	else $(BUILD)/dunlin run $(MODEL) -p "What is the capital of France?" -n 64; fi

test: test-unit test-oracle

# Every combination, where `make test` takes a seeded sample. It takes hours without a GPU.
test-full:
	DUNLIN_TEST_FULL=1 $(MAKE) test

test-unit: $(BUILD)/CMakeCache.txt
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure $(CTEST_FLAGS)

test-oracle: $(BUILD)/CMakeCache.txt $(VENV)/tests
	cmake --build $(BUILD) --parallel $(JOBS)
	DUNLIN_BUILD=$(BUILD) $(VENV)/bin/pytest -q $(PYTEST_FLAGS)

test-sanitized:
	$(MAKE) BUILD=build-sanitized CMAKE_FLAGS="$(CMAKE_FLAGS) -DDUNLIN_SANITIZE=ON" CTEST_FLAGS="-LE variants" test-unit

bench: all $(VENV)/tests
	$(VENV)/bin/python tools/benchmark.py --dunlin $(BUILD)/dunlin

lint: $(BUILD)/CMakeCache.txt $(VENV)/tools $(VENV)/tests
	$(VENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	$(VENV)/bin/ruff format --check --quiet
	$(VENV)/bin/ruff check --quiet
	$(VENV)/bin/mypy tools
	sed -n 's/.*"file": "\(.*\.c\)".*/\1/p' $(BUILD)/compile_commands.json | grep -Ev '/(kernels|page)\.c$$' | sort -u | \
	  xargs -d '\n' -P $(JOBS) -n 4 $(VENV)/bin/clang-tidy --quiet -p $(BUILD)

format: $(VENV)/tools
	$(VENV)/bin/clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format --quiet

clean:
	rm -rf $(BUILD) build-sanitized

$(BUILD)/CMakeCache.txt:
	@cmake -S . -B $(BUILD) -DCMAKE_BUILD_TYPE=RelWithDebInfo $(CMAKE_FLAGS) >&2 || { rm -f $@; false; }

$(VENV)/bin/uv:
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv

$(VENV)/tests $(VENV)/tools: $(VENV)/%: %/requirements.txt | $(VENV)/bin/uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) -r $<
	@touch $@

-include js/web.mk
-include tests/fuzz/fuzz.mk

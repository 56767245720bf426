# Fuzzing with libFuzzer under ASan and UBSan. The Makefile includes this.

FUZZ ?= $(basename $(notdir $(wildcard tests/fuzz/*/*.c)))
FUZZ_SECONDS ?= 300
FUZZ_RUNS ?= 4000
FUZZ_BUILD ?= build-fuzz

# FUZZ_CC may name a clang that has libFuzzer. Default: Debian's, which the web build unpacks.
ifndef FUZZ_CC
  FUZZ_CC := $(CURDIR)/$(WEB)/clang/usr/bin/clang
  FUZZ_TOOLS := $(WEB)/clang/ready
  WITH_FUZZ_CC := $(call unpacked,$(CURDIR)/$(WEB)/clang)
endif

run_fuzzers = printf '%s\n' $(FUZZ) | PYTHON=$(VENV)/bin/python xargs -P $(JOBS) -I {} tests/fuzz/run.sh $(FUZZ_BUILD) {}

.PHONY: fuzz test-fuzz fuzz-programs

# It goes on from the inputs that earlier runs found.
fuzz: fuzz-programs
	@$(run_fuzzers) -max_total_time=$(FUZZ_SECONDS)

test-fuzz: fuzz-programs
	@rm -rf $(FUZZ_BUILD)/brief
	@export CORPORA=brief; $(run_fuzzers) -seed=1 -runs=$(FUZZ_RUNS)

fuzz-programs: $(FUZZ_BUILD)/CMakeCache.txt $(if $(wildcard tests/fuzz/*/*.py),$(VENV)/tests)
	@$(WITH_FUZZ_CC) cmake -S tests/fuzz -B $(FUZZ_BUILD) >/dev/null
	@$(WITH_FUZZ_CC) MAKEFLAGS=-s cmake --build $(FUZZ_BUILD) --parallel $(JOBS) --target $(FUZZ)

$(FUZZ_BUILD)/CMakeCache.txt: | $(FUZZ_TOOLS)
	@$(WITH_FUZZ_CC) cmake -S tests/fuzz -B $(FUZZ_BUILD) -DCMAKE_C_COMPILER=$(FUZZ_CC) \
	  -DCMAKE_C_FLAGS=--gcc-toolchain=/usr -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF >/dev/null

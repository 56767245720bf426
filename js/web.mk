# The JavaScript package: the core as WebAssembly, and the TypeScript around it. The Makefile includes this.

WEB := .deps/web
WEB_BUILD ?= build-web
WEB_SOURCES ?= $(WEB)/sources
DEMO_PORT ?= 8000
NPM_BIN := js/node_modules/.bin
NPM_READY := js/node_modules/.package-lock.json

# Programs that tools/setup-web.sh has unpacked into $(1) find their libraries there.
MULTIARCH := $(shell cc -print-multiarch 2>/dev/null)
unpacked = LD_LIBRARY_PATH=$(1)/usr/lib/$(MULTIARCH):$(1)/usr/lib/$(MULTIARCH)/pulseaudio:$(1)/lib/$(MULTIARCH)

# WASI_SDK may name a wasi-sdk to use in place of Debian's clang.
ifdef WASI_SDK
  WASM_CC := $(WASI_SDK)/bin/clang
  WASM_TARGET := --target=wasm32-wasi --sysroot=$(WASI_SDK)/share/wasi-sysroot
else
  WASM_TOOLS := $(WEB)/clang/ready
  WASM_CC := $(call unpacked,$(CURDIR)/$(WEB)/clang) $(WEB)/clang/usr/bin/clang
  WASM_TARGET := --target=wasm32-wasi --sysroot=$(WEB)/clang/usr
endif

# Every layer but those that wait, call Dawn or serve only native hosts.
WASM_CORE := $(filter-out src/os/% src/native/% src/wait/% src/check/% src/onnx/% src/format/onnx/% src/gpu/%,$(shell find src -name '*.c')) src/gpu/caps.c
PCRE2_PARTS := auto_possess chkdint compile compile_cgroup compile_class context error extuni find_bracket jit_compile \
  match match_data newline ord2utf script_run string_utils study tables ucd valid_utf xclass
WASM_LIBRARIES := yyjson/src/yyjson.c utf8proc/utf8proc.c $(PCRE2_PARTS:%=pcre2/src/pcre2_%.c)
WASM_OBJECTS := $(WASM_CORE:%.c=$(WEB_BUILD)/%.o) $(WASM_LIBRARIES:%.c=$(WEB_BUILD)/libraries/%.o) \
  $(WEB_BUILD)/kernels.o $(WEB_BUILD)/include/pcre2_chartables.o

# yyjson would force its helpers inline, whatever their size.
WASM_FLAGS := $(WASM_TARGET) -std=c11 -Oz -flto -mbulk-memory -mnontrapping-fptoint -msign-ext -DNDEBUG -Iinclude -Isrc \
  -Dyyjson_inline=inline \
  $(addprefix -isystem ,$(WEB_BUILD)/include $(WEB_SOURCES)/yyjson/src $(WEB_SOURCES)/utf8proc)
# yyjson 0.10 has no single-precision numbers, so those are written with a double's digits.
CORE_FLAGS := -Dyyjson_set_float=yyjson_set_real \
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror=implicit-function-declaration
LIBRARY_FLAGS := -DHAVE_CONFIG_H -DPCRE2_CODE_UNIT_WIDTH=8 -DSUPPORT_PCRE2_8 -DSUPPORT_UNICODE
WASM_READY := $(WASM_TOOLS) $(WEB_BUILD)/include/pcre2.h

WEB_MODELS := $(WEB)/models
WEB_TEST := DUNLIN_BUILD=$(BUILD) DUNLIN_TEST_MODELS=$(WEB_MODELS) DENO_NO_UPDATE_CHECK=1

# CHROMIUM names the browser for the tests. Default: the one on PATH, or else Debian's.
CHROMIUM ?= $(shell command -v chromium)
ifeq ($(CHROMIUM),)
  CHROMIUM_READY := $(WEB)/chromium/ready
  WITH_CHROMIUM = $(call unpacked,$(CURDIR)/$(WEB)/chromium) CHROMIUM=$(WEB)/chromium/usr/lib/chromium/chromium
else
  WITH_CHROMIUM := CHROMIUM="$(CHROMIUM)"
endif

# The private prefix's lavapipe needs that prefix's C library, so Node and Deno start through its loader.
ON_LAVAPIPE = $(if $(wildcard .deps/sysroot),VK_DRIVER_FILES=$(CURDIR)/.deps/sysroot/usr/share/vulkan/icd.d/lvp_icd.json \
  .deps/sysroot/usr/lib/lib/ld-linux-*.so.? --library-path $(CURDIR)/.deps/sysroot/usr/lib/lib)

.PHONY: web web-parts demo test-web test-node test-deno test-chromium lint-web format-web clean-web

test: test-web
lint: lint-web
format: format-web
clean: clean-web

web: $(WASM_READY) $(NPM_READY)
	@$(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,--jobs $(JOBS)) web-parts >&2

web-parts: js/dist/dunlin.wasm js/dist/index.js js/dist/LICENSES.txt

demo: web
	@echo "The demo is at http://127.0.0.1:$(DEMO_PORT)/demo/"
	python3 -m http.server --bind 127.0.0.1 --directory js $(DEMO_PORT)

test-web: test-chromium test-node test-deno

test-node test-deno test-chromium test-oracle: everything web $(WEB_MODELS)/real.gguf

test-node:
	$(WEB_TEST) $(ON_LAVAPIPE) "$$(command -v node)" --test-reporter=spec js/test/engine.test.js

test-deno:
	$(WEB_TEST) $(ON_LAVAPIPE) js/node_modules/@deno/*/deno test --allow-all --no-check --no-lock js/test/engine.test.js

test-chromium: $(CHROMIUM_READY)
	$(WEB_TEST) $(WITH_CHROMIUM) node --test --test-reporter=spec js/test/browser.test.js js/test/pages.test.js

lint-web: $(NPM_READY) $(WASM_READY) $(VENV)/tools
	cd js && npx prettier --log-level warn --check . && npx eslint
	$(VENV)/bin/clang-tidy --quiet src/web/*.c -- $(WASM_FLAGS) -Wno-deprecated

format-web: $(NPM_READY)
	cd js && npx prettier --log-level warn --write .

clean-web:
	rm -rf $(WEB_BUILD) js/dist

js/dist/dunlin.wasm: $(WASM_OBJECTS)
	@mkdir -p $(@D)
	$(WASM_CC) $(WASM_FLAGS) -mexec-model=reactor $^ -o $@ \
	  -Wl,--gc-sections,--strip-all,--stack-first,-z,stack-size=1048576,--max-memory=2147483648

# Comments stay in the declarations, where editors show them.
js/dist/index.js: $(wildcard js/src/*.ts) js/tsconfig.json $(NPM_READY)
	$(NPM_BIN)/tsc --project js --emitDeclarationOnly
	$(NPM_BIN)/tsc --project js --noCheck --declaration false --removeComments

# The licences of what the module holds travel with it.
js/dist/LICENSES.txt: LICENSE | $(WASM_READY)
	@mkdir -p $(@D)
	cp LICENSE $@
	cd $(WEB_SOURCES) && tail -n +1 yyjson/LICENSE pcre2/LICENCE.md utf8proc/LICENSE.md >>$(CURDIR)/$@
	$(if $(WASM_TOOLS),cd $(WEB)/clang/usr/share/doc && tail -v -n +1 wasi-libc/copyright >>$(CURDIR)/$@)

$(WEB_BUILD)/src/%.o: src/%.c js/web.mk | $(WASM_READY)
	@mkdir -p $(@D)
	$(WASM_CC) $(WASM_FLAGS) $(CORE_FLAGS) -MMD -MP -c $< -o $@

$(WEB_BUILD)/libraries/%.o: js/web.mk $(WASM_READY)
	@mkdir -p $(@D)
	$(WASM_CC) $(WASM_FLAGS) $(LIBRARY_FLAGS) -c $(WEB_SOURCES)/$*.c -o $@

$(WEB_BUILD)/include/pcre2_chartables.o: $(WASM_READY)
	$(WASM_CC) $(WASM_FLAGS) $(LIBRARY_FLAGS) -x c -c $(WEB_SOURCES)/pcre2/src/pcre2_chartables.c.dist -o $@

$(WEB_BUILD)/kernels.o: $(shell find kernels -name '*.wgsl') cmake/embed.cmake | $(WASM_READY)
	cmake -DFOLDER=$(CURDIR)/kernels -DWITHOUT=onnx -DOUTPUT=$(@:.o=.c) -P cmake/embed.cmake
	$(WASM_CC) $(WASM_FLAGS) -c $(@:.o=.c) -o $@

# PCRE2 ships its headers for builds that do not run its configure script.
$(WEB_BUILD)/include/pcre2.h: | $(WEB_SOURCES)/utf8proc
	@mkdir -p $(@D)
	cp $(WEB_SOURCES)/pcre2/src/config.h.generic $(@D)/config.h
	cp $(WEB_SOURCES)/pcre2/src/pcre2.h.generic $@

$(WEB_SOURCES)/utf8proc:
	tools/setup-web.sh $(WEB_SOURCES) sources

$(WEB)/clang/ready:
	tools/setup-web.sh $(@D) clang lld wasi-libc libclang-rt-dev-wasm32 libclang-rt-dev
	@touch $@

$(WEB)/chromium/ready:
	tools/setup-web.sh $(@D) chromium
	@touch $@

$(WEB_MODELS)/real.gguf: js/test/fixtures.py | $(VENV)/tests
	$(VENV)/bin/python $< $(WEB_MODELS)

$(NPM_READY): js/package-lock.json
	cd js && npm ci --ignore-scripts --loglevel=error
	@touch $@

-include $(WASM_CORE:%.c=$(WEB_BUILD)/%.d)

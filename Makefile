# Every target installs what it needs into .tools/, without root. `make help` lists the targets.

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.PHONY: help build module command envoy demo test test-envoy test-wasm lint conformance

BIN := .tools/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
WASM := wasm32-unknown-unknown
WASM_CARGO := scripts/wasm-cargo

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: module command ## Build dist/hotcache.wasm and dist/hotcache

module: ## Build dist/hotcache.wasm only
	$(WASM_CARGO) build -p hotcache --target $(WASM) --profile module
	cargo run -q -p hotcache-check-imports -- "$(TARGET_DIR)/$(WASM)/module/hotcache.wasm"
	scripts/put "$(TARGET_DIR)/$(WASM)/module/hotcache.wasm" dist/hotcache.wasm

command: ## Build dist/hotcache only
	cargo build -p hotcache-cli --release
	scripts/put "$(TARGET_DIR)/release/hotcache" dist/hotcache

demo: module envoy ## Watch the cache work, in Envoy, in front of an example service
	cargo run -q -p hotcache-demo

test: module envoy test-wasm ## Run every test: native, on wasm32 and in Envoy
	cargo test --workspace --no-fail-fast

test-envoy: module envoy ## Run the tests in Envoy; ONLY=word picks some, ENVOY_VERSION=1.36.2 the oldest Envoy
	cargo test --workspace --test envoy -- $(ONLY)

BINDGEN := .tools/wasm-bindgen-$(shell sed -n '/^name = "wasm-bindgen"$$/ { n; s/.*"\(.*\)"/\1/p; }' Cargo.lock)

test-wasm: $(BINDGEN)/bin/wasm-bindgen-test-runner $(BIN)/node ## Run the core's tests on wasm32
	CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=$< \
		$(WASM_CARGO) test -p hotcache --no-default-features --target $(WASM)

lint: $(BIN)/shellcheck ## Check formatting, and run Clippy and ShellCheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	$(WASM_CARGO) clippy -p hotcache --all-targets --target $(WASM) -- -D warnings
	grep -rlE '^#!.*[/ ](ba)?sh$$' .ci scripts bench envoy tests | xargs shellcheck --external-sources

conformance: module envoy $(BIN)/node ## Run a checkout of http-tests/cache-tests: SUITE=path
	cargo run -q -p hotcache-conformance -- "$(SUITE)"

# Tools. To use a program, depend on $(BIN)/NAME. It comes from PATH, or else from the conda-forge
# package PACKAGE_NAME, which defaults to NAME.

PACKAGE_node := nodejs

$(BIN)/%:
	scripts/install-program $* '$(or $(PACKAGE_$*),$*)'

$(BIN)/envoy-%:
	scripts/install-envoy $*

# Unoptimised, which builds several times faster and runs fast enough.
.tools/wasm-bindgen-%/bin/wasm-bindgen-test-runner:
	CARGO_PROFILE_DEV_DEBUG=false cargo install wasm-bindgen-cli --version $* --locked --debug \
		--bin wasm-bindgen-test-runner --root .tools/wasm-bindgen-$*

ENVOY_VERSION ?= 1.40.2

ifdef ENVOY
override ENVOY := $(or $(shell command -v "$(ENVOY)"),$(error ENVOY=$(ENVOY) is not a program))
else
override ENVOY := $(CURDIR)/$(BIN)/envoy-$(ENVOY_VERSION)
envoy: $(BIN)/envoy-$(ENVOY_VERSION) $(BIN)/envoy
endif
export ENVOY

envoy: ## Install Envoy, unless ENVOY names one

# What a plain `cargo test` uses.
$(BIN)/envoy: | $(BIN)/envoy-$(ENVOY_VERSION)
	ln -sf envoy-$(ENVOY_VERSION) $@

include $(wildcard *.mk */*.mk)

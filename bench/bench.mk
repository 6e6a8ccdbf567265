.PHONY: bench soak reference-filters lint-reference-filters

BENCH := cargo run -q --release -p hotcache-bench --
REFERENCE_FILTERS := -p hotcache-reference-filters --target $(WASM)

# Debian puts both peers in /usr/sbin, which is not on an ordinary user's PATH.
$(BIN)/nginx $(BIN)/varnishd: export PATH := $(PATH):/usr/sbin

bench: module envoy reference-filters $(BIN)/nginx $(BIN)/varnishd ## Measure beside the peers; ONLY=hit,miss QUICK=1 TRACE=file PUBLISH=1
	$(BENCH) measure $(if $(ONLY),--only "$(ONLY)") $(if $(TRACE),--trace "$(TRACE)") \
		$(if $(QUICK),--quick) $(if $(PUBLISH),--publish)

soak: module envoy ## Check every answer under load and faults for ten minutes, or DURATION=30s
	$(BENCH) soak $(if $(DURATION),--duration "$(DURATION)")

reference-filters:
	$(WASM_CARGO) build $(REFERENCE_FILTERS) --profile module
	scripts/put "$(TARGET_DIR)/$(WASM)/module/hotcache_reference_filters.wasm" \
		target/bench/reference-filters.wasm

lint: lint-reference-filters

lint-reference-filters:
	$(WASM_CARGO) clippy $(REFERENCE_FILTERS) -- -D warnings

$(BIN)/varnishd:
	bench/install-varnish

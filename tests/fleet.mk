# The fleet tier.

.PHONY: redis test-fleet demo-fleet lint-lua

test: redis
bench: command redis
lint: lint-lua

redis: $(BIN)/redis-server ## Install Redis, unless it is on PATH

test-fleet: module envoy redis ## Run the fleet tier's tests on real Redis; ONLY=word picks some
	cargo test -p hotcache-cli --test fleet -- $(ONLY)

demo-fleet: module envoy redis ## Watch three Envoys share a Redis Cluster, and survive its failures
	cargo build -q -p hotcache-cli
	cargo run -q -p hotcache-fleet -- "$(TARGET_DIR)/debug/hotcache"

lint-lua: $(BIN)/selene
	cd cli/src/tier/store && selene *.lua

# The fleet tier.

.PHONY: redis test-fleet demo-fleet lint-lua

test: redis
lint: lint-lua

redis: $(BIN)/redis-server ## Install Redis, unless it is on PATH

test-fleet: module envoy redis ## Run the fleet tier's tests on real Redis; ONLY=word picks some
	cargo test -p hotcache-cli --test fleet -- $(ONLY)

lint-lua: $(BIN)/selene
	cd cli/src/tier/store && selene *.lua

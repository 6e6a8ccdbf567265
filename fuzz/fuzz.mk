# Fuzzing. It needs a C++ compiler, but not a nightly Rust: the core has no unsafe code, so no sanitizer is used.

.PHONY: fuzz lint-fuzz

CARGO_FUZZ := .tools/cargo-fuzz-0.13.1/bin/cargo-fuzz
FUZZ_TARGETS := $(basename $(notdir $(wildcard fuzz/targets/*.rs)))
FUZZ_SECONDS ?= 30

fuzz: $(CARGO_FUZZ) fuzz/Cargo.lock ## Fuzz each parser for FUZZ_SECONDS=30; ONLY=config picks one
	for target in $(or $(ONLY),$(FUZZ_TARGETS)); do \
		$(CARGO_FUZZ) run --sanitizer none --codegen-units 16 $$target -- \
			-max_total_time=$(FUZZ_SECONDS) -timeout=10 -dict=fuzz/words.dict -verbosity=0 -print_final_stats=1 || exit; \
	done

lint: lint-fuzz

lint-fuzz: fuzz/Cargo.lock
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir $(TARGET_DIR) --no-default-features -- -D warnings

# What is fuzzed has the same dependencies as what is shipped.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

.tools/cargo-fuzz-%/bin/cargo-fuzz:
	CARGO_PROFILE_DEV_DEBUG=false cargo install cargo-fuzz --version $* --locked --debug --root .tools/cargo-fuzz-$*

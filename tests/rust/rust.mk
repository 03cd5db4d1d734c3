# make test-oldest-rust  tests the crate with the oldest Rust that it states, from conda-forge

OLDEST_RUST := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
OLDEST_RUST_DIR := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rdmalloc/rust-$(OLDEST_RUST)

.PHONY: test-oldest-rust
test-oldest-rust: $(OLDEST_RUST_DIR)/bin/cargo
	PATH="$(OLDEST_RUST_DIR)/bin:$$PATH" CARGO_TARGET_DIR=$(TARGET_DIR)/oldest-rust \
	  cargo test --locked --package rdmalloc --features bytes,serde --tests

$(OLDEST_RUST_DIR)/bin/cargo:
	micromamba create --yes --quiet --prefix $(OLDEST_RUST_DIR) --override-channels --channel conda-forge rust=$(OLDEST_RUST)

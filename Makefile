# make            the libraries and the rdmalloc program, in target/release
# make demo       an address-keyed cache corrupting transfers, and rdmalloc getting them right
# make test       every suite, or SUITES="contract verbs"; see docs/testing.md
# make lint       the formatters and linters that CI runs
# make bench      rdmalloc beside its peers; see docs/benchmarks.md

CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)

.PHONY: all demo test lint bench clean

all:
	$(CARGO) build --release

demo: all
	@$(TARGET_DIR)/release/rdmalloc demo

test:
	@tests/run $(SUITES)

lint:
	@.ci/lint

clean:
	$(CARGO) clean

-include benches/bench.mk malloc-shim/install/install.mk $(wildcard tests/*/*.mk)

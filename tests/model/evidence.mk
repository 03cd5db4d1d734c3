# The runs that are too long for `make test`; see docs/testing.md.

.PHONY: model-hour model-100m soak scale loom fuzz mutants

EVIDENCE = $(CARGO) run --quiet --profile model --package
FIRST_SEED ?= $(shell date +%s)000
FUZZ_SECONDS ?= 60

model-hour:
	$(EVIDENCE) rdmalloc-model -- seed=$(FIRST_SEED) seconds=3600

model-100m:
	$(EVIDENCE) rdmalloc-model -- seed=$(FIRST_SEED) operations=100000000 steps=200000 io_uring_odds=32 lean=1 \
	  validated_percent=10

soak:
	$(EVIDENCE) rdmalloc-soak -- flat 600

# A build without debug assertions runs the loads that trim, and one with them the others.
scale:
	$(EVIDENCE) rdmalloc-soak -- scale
	$(CARGO) run --quiet --release --package rdmalloc-soak -- scale

loom:
	PREEMPTIONS=3 TIMEOUT=3600 VERBOSE=1 tests/run loom

# Needs cargo-fuzz. A sanitizer would see nothing of this heap, and would take the place of the model's hooks.
fuzz:
	set -e; for target in $$($(CARGO) fuzz list --fuzz-dir tests/fuzz); do \
	  $(CARGO) fuzz run --fuzz-dir tests/fuzz --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS); \
	done

# Needs cargo-mutants. MUTANTS takes its options, such as --shard 0/8.
mutants:
	tests/support/install-packages tests/mutants/packages
	tests/mutants/hunt $(MUTANTS)

# make bench            builds and runs the suites; BENCH="malloc -w small" passes arguments, BENCH=--help lists them
# make bench-build      only builds, for running target/release/bench yourself
# make bench-publish    the same, and rewrites those suites' tables and charts in docs/benchmarks.md
# make bench-criterion  the criterion benchmarks
# make bench-writes     writes of a Vec through io_uring, beside the other ways
#
# BENCH_PEERS names the folder that keeps the other allocators, which take some minutes to build.
# It is remembered.

BENCH_DIR := $(TARGET_DIR)/bench
BENCH_PEERS ?= $(or $(realpath $(BENCH_DIR)/peers),$(BENCH_DIR)/built-peers)

bench_cc = @echo "Building $@" && mkdir -p $(@D) && $(CC) -O2 -g -Wall -Wextra -D_GNU_SOURCE -pthread -Imalloc-shim/include -o $@ $(filter %.c,$^)
# Or the compiler would drop a malloc and its free, and turn malloc and memset into calloc.
bench_keep_calls := $(addprefix -fno-builtin-,malloc calloc realloc free)
bench_scenarios := $(filter-out %/empty.c,$(wildcard benches/cache/*.[ch]))
bench_link_scenarios = $(bench_cc) $(bench_keep_calls) -L$(@D) -Wl,-rpath,'$$ORIGIN' -lempty -lucs -lucm $(bench_device_library) -luring
bench_programs := $(addprefix $(BENCH_DIR)/,measure workloads scenarios-io_uring scenarios-null scenarios-verbs arrays solver water.tpr)

# Debian's UCX is years old. Without micromamba to fetch a recent one, the runner says that it leaves those rows out.
bench_recent_ucx := $(abspath $(BENCH_PEERS))/ucx
ifneq ($(wildcard $(bench_recent_ucx))$(shell command -v micromamba),)
bench_programs += $(addprefix $(BENCH_DIR)/recent-ucx-,io_uring null)
endif

.PHONY: bench bench-build bench-publish bench-criterion bench-writes bench-packages bench-peers

bench: bench-build
	@$(TARGET_DIR)/release/bench $(BENCH)

bench-publish: bench-build
	@$(TARGET_DIR)/release/bench --publish $(BENCH)

bench-criterion: bench-packages
	$(CARGO) build --release -p rdmalloc-shim
	$(CARGO) bench -p rdmalloc-benches -- $(BENCH)

bench-writes: bench-packages
	$(CARGO) bench -p rdmalloc-benches --bench writes

bench-build: bench-peers $(bench_programs)
	$(CARGO) build --release -p rdmalloc-shim
	$(CARGO) build --release -p rdmalloc-benches -p rdmalloc-bench-runner

bench-packages:
	@tests/support/install-packages benches/packages benches/peers/packages benches/numerical/packages tests/support/packages

bench-peers: bench-packages
	@for peer in glibc mimalloc snmalloc jemalloc tcmalloc gperftools; do benches/peers/build $(BENCH_PEERS) $$peer || exit; done
	@mkdir -p $(BENCH_DIR) && ln -sfn $(abspath $(BENCH_PEERS)) $(BENCH_DIR)/peers

$(bench_programs): benches/support/bench.h benches/bench.mk | bench-packages

$(BENCH_DIR)/measure: benches/support/measure.c
	$(bench_cc) -static

$(BENCH_DIR)/workloads: $(wildcard benches/malloc/*.[ch])
	$(bench_cc) $(bench_keep_calls)

$(BENCH_DIR)/arrays: benches/numerical/arrays.c
	$(bench_cc) -O3 $(bench_keep_calls)

$(BENCH_DIR)/solver: benches/numerical/solver.f90
	@echo "Building $@" && mkdir -p $(@D) && gfortran -O3 -g -Wall -Wextra -fopenmp -o $@ $<

$(BENCH_DIR)/water.tpr: benches/numerical/water.mdp benches/numerical/water.top
	@echo "Building $@" && rm -rf $(@D)/water && mkdir -p $(@D)/water && cp $(filter benches/numerical/%,$^) $(@D)/water
	@cd $(@D)/water && { gmx -nobackup solvate -cs spc216 -box 3.73 -p water.top -o water.gro && \
	  gmx -nobackup grompp -f water.mdp -c water.gro -p water.top -o ../$(@F); } >log 2>&1 || { cat log; exit 1; }

$(BENCH_DIR)/libempty.so: benches/cache/empty.c malloc-shim/include/rdmalloc.h
	$(bench_cc) -shared -fPIC

$(BENCH_DIR)/scenarios-verbs: bench_device_library := -libverbs
$(BENCH_DIR)/scenarios-%: benches/cache/devices/%.c $(bench_scenarios) $(BENCH_DIR)/libempty.so
	$(bench_link_scenarios)

$(BENCH_DIR)/recent-ucx-%: benches/cache/devices/%.c $(bench_scenarios) $(BENCH_DIR)/libempty.so | $(bench_recent_ucx)
	$(bench_link_scenarios) -isystem $(bench_recent_ucx)/include -L$(bench_recent_ucx)/lib -Wl,-rpath,$(bench_recent_ucx)/lib

$(bench_recent_ucx):
	micromamba create --quiet --yes --prefix $@ --channel conda-forge ucx=1.22

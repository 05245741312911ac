# The suite that a contributor runs, and what `test-all` adds to it. docs/testing.md describes both.

# Every test program in tests/rust but the two that have targets of their own.
OTHER_SUITES = $(filter-out conformance packaging,$(patsubst tests/rust/%/main.rs,%,$(wildcard tests/rust/*/main.rs)))
LOOM_TEST = $(RUN_TESTS) --locked --no-default-features --features loom-models --lib

.PHONY: test test-all in-idle-time build-cargo-tests build-loom test-conformance test-other-suites test-packaging
test:
	@scripts/setup.sh test
	@$(MAKE) --no-print-directory libzmq
	@$(MAKE) $(IN_PARALLEL) libs test-programs build-cargo-tests
	@$(MAKE) $(IN_PARALLEL) test-conformance in-idle-time IDLE_TARGETS='build/pslite build-loom'
	@$(MAKE) --no-print-directory test-other-suites

test-all: test
	@scripts/setup.sh packaging
	@scripts/setup.sh python
	@scripts/setup.sh byteps
	@$(MAKE) $(IN_PARALLEL) test-packaging in-idle-time IDLE_TARGETS=build-byteps
	@$(MAKE) --no-print-directory test-gpu-kit
	@$(MAKE) --no-print-directory test-python
	@$(MAKE) $(IN_PARALLEL) test-byteps $(if $(BESIDE_TESTS),in-idle-time IDLE_TARGETS='$(BESIDE_TESTS)')
	@$(MAKE) --no-print-directory test-rdma

# At the lowest priority, so that these targets get only the time in which the tests sleep.
in-idle-time:
	@nice -n 19 $(MAKE) --no-print-directory $(IDLE_TARGETS)

build-cargo-tests: libzmq
	$(CARGO_TEST) --no-run --lib --test conformance $(OTHER_SUITES:%=--test %)

build-loom:
	$(LOOM_TEST) --no-run

# Many tests mostly wait for a timer, and most of those are conformance tests.
test-conformance: export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 4)))
test-other-suites test-packaging: export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 2)))

test-conformance: libzmq
	$(CARGO_TEST) --test conformance

test-other-suites: libzmq
	$(CARGO_TEST) --lib $(OTHER_SUITES:%=--test %)
	$(CARGO_TEST) --doc
	$(LOOM_TEST) loom

test-packaging: libzmq
	@scripts/setup.sh packaging
	$(CARGO_TEST) --test packaging

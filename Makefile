# make                 the libraries, build/pslite and tests/test_benchmark. Installs nothing on the system
# make libs            the libraries alone
# make ps              build/libps.a alone, as MXNet asks for it
# make install         copy pslite, libraries, headers and package files to $(DESTDIR)$(PREFIX)
# make examples        the examples in C and C++, in build/examples
# make dist            a source archive that builds offline, and a binary one that needs no Rust, in build/dist
# make benchmark       run a local job and print its goodput
# make benchmark-byteps   BytePS's step time with this library, and with the ps-lite that it bundles
# make curves          measure goodput against message size, and draw build/curves/goodput.svg
# make test            every test but those from test-scale to test-gpu below, and of test-dist
# make test-byteps     the tests of BytePS from PyPI alone
# make test-rdma       the tests that need an RDMA device alone, in a virtual machine if the host has none
# make test-rdma-exhaustive   the same, with every test also as ordinary users and with GPU values
# make test-scale      the tests with many nodes, keys and bytes
# make test-chaos      500 jobs with a kill, a freeze or a cut at a random moment. SEEDS=7 or SEEDS=0-99 picks some
# make test-sanitizers   the C++ suite under AddressSanitizer with UBSan, and under ThreadSanitizer
# make soak            a job over each route for SOAK_MINUTES (30), which must not grow
# make fuzz            every decoder under cargo-fuzz, for FUZZ_SECONDS (30) each
# make test-gpu        the tests of GPU memory and its speeds, on a real GPU. Without cargo, from a kit built elsewhere
# make gpu-kit         that kit, in build/gpu-kit: a folder whose run.sh needs only the GPU's driver
# make test-gpu-kit    the tests of the kit itself alone, on the double of the driver
# make test-dist       the tests of those archives, also an optimised build with the oldest Rust
# make test-programs   the C++ programs that the tests run
# make check           formatting, lints, and that include/ps/c_api.h is current
# make format          reformat the Rust and C++ sources
# make header          write include/ps/c_api.h afresh
# make clean           remove what make built
#
# `benchmark`, `test`, `check` and `format` first install the system packages that they lack.

# `dev` builds the Rust code quickly and without optimisation.
PROFILE ?= release
# 0 leaves out the zmq transport, and with it libzmq.
USE_ZMQ ?= 1
PREFIX ?= /usr/local
CXXFLAGS ?= -O2
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# Compilers or linters at once in `benchmark`, `test` and `check`, unless make was given -j.
JOBS ?= 2
# More targets for `test` to make while its tests wait.
BESIDE_TESTS ?=

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
.PHONY: all ps benchmark test beside-tests build-cargo-tests test-cargo header clean FORCE

# Cargo, and any make that a test runs, would warn about a job server that they cannot reach.
# The flags and PROFILE are not for libzmq, which cargo would compile again whenever they change.
RUN_CARGO = env -u MAKEFLAGS -u MFLAGS -u CPPFLAGS -u CXXFLAGS -u PROFILE $(CARGO)
CARGO_OPTIONS = --locked $(FEATURES)
CARGO_TEST = $(RUN_CARGO) test $(CARGO_OPTIONS)
IN_PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
HEADERS := $(sort $(shell find include -name '*.h'))

# The recipe of a file that holds $(1) and is rewritten only when that changes, so that a setting can be a
# prerequisite.
remember = @mkdir -p $(@D); text='$(subst ','\'',$(1))'; \
  [ "$$text" = "$$(cat $@ 2>/dev/null)" ] || printf '%s\n' "$$text" >$@

include make/ps.mk make/library.mk make/tool.mk make/programs.mk make/byteps.mk make/examples.mk \
  make/install.mk make/dist.mk make/lint.mk make/rdma.mk make/gpu.mk make/abuse.mk make/curves.mk \
  make/fuzz.mk make/sanitizers.mk

all: libs build/pslite tests/test_benchmark

ps: build/libps.a

benchmark:
	@scripts/setup.sh build
	@$(MAKE) $(IN_PARALLEL) libs tests/test_benchmark
	tests/test_benchmark

test:
	@scripts/setup.sh test
	@scripts/setup.sh byteps
	@$(MAKE) $(IN_PARALLEL) all test-programs $(LIBZMQ_CONFIG)
	@$(MAKE) --no-print-directory build-cargo-tests $(LEND_LIBZMQ)
	@$(MAKE) $(IN_PARALLEL) test-cargo beside-tests BESIDE_TESTS=build-byteps $(LEND_LIBZMQ)
	@$(MAKE) --no-print-directory test-gpu-kit $(LEND_LIBZMQ)
	@$(MAKE) $(IN_PARALLEL) test-byteps $(if $(BESIDE_TESTS),beside-tests) $(LEND_LIBZMQ)
	@$(MAKE) --no-print-directory test-rdma $(LEND_LIBZMQ)

# At the lowest priority, so that it gets only the time in which the tests sleep.
beside-tests:
	@nice -n 19 $(MAKE) --no-print-directory $(BESIDE_TESTS)

build-cargo-tests:
	$(CARGO_TEST) --no-run

# Many tests mostly wait for a timer.
test-cargo: export RUST_TEST_THREADS ?= $(shell echo $$(($$(nproc) + 2)))
test-cargo:
	$(CARGO_TEST)
	$(RUN_CARGO) test --locked --no-default-features --features loom-models --lib loom

header:
	UPDATE_C_HEADER=1 $(CARGO_TEST) --test c_header

clean:
	rm -rf build deps tests/test_benchmark '$(RUST_TARGET_DIR)'

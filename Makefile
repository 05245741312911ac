# make                 the libraries, build/pslite and tests/test_benchmark. Installs nothing on the system
# make libs            the libraries alone
# make ps              build/libps.a, as MXNet asks for it, and the stand-ins in deps/
# make install         copy pslite, libraries, headers and package files to $(DESTDIR)$(PREFIX)
# make examples        the examples in C and C++, in build/examples
# make dist            a source archive that builds offline, and a binary one that needs no Rust, in build/dist
# make wheel           the Python package as a wheel for manylinux and as a source archive, in build/python/wheels
# make benchmark       run a local job and print its goodput
# make benchmark-byteps   BytePS's step time with this library, and with the ps-lite that it bundles
# make benchmark-python   the tables' steps a second beside torch.distributed.rpc, and their memory
# make benchmark-replicas   the rate of pushes to a table with two replicas, beside that with one
# make compare         measure each workload beside MPI and the machine's floors
# make curves          measure goodput against message size, and draw build/curves/goodput.svg
# make test            the suite that a contributor runs
# make test-all        `test`, and then the next five
# make test-packaging  the tests of the headers, the libraries and the ways to build them into a project
# make test-python     the tests of the Python package, with PyTorch
# make test-gpu-kit    the tests of the kit of `gpu-kit`, on the double of CUDA's driver
# make test-byteps     the tests with BytePS from PyPI under MXNet and PyTorch, and with stock MXNet
# make test-rdma       the tests that need an RDMA device, in a virtual machine if the host has none
# make test-rdma-exhaustive   the same, with every test also as ordinary users and with GPU values
# make test-byteps-tensorflow   the tests with BytePS under TensorFlow
# make test-mxnet-nightly   MXNet's own distributed tests, on an MXNet that you have built on this library
# make test-scale      the tests with many nodes, keys and bytes
# make test-chaos      500 jobs with a kill, a freeze or a cut at a random moment. SEEDS=7 or SEEDS=0-99 picks some
# make test-preemption 300 jobs of tables whose nodes are killed and started again. It takes SEEDS too
# make test-sanitizers   the C++ suite under AddressSanitizer with UBSan, and under ThreadSanitizer
# make soak            a job over each route for SOAK_MINUTES (30), which must not grow
# make fuzz            every decoder under cargo-fuzz, for FUZZ_SECONDS (30) each
# make test-gpu        the tests of GPU memory and its speeds, on a real GPU. Without cargo, from a kit built elsewhere
# make hardware-report tests and measures this host's RDMA adapters and GPUs, into build/pslite-report.txt
# make gpu-kit         that kit, in build/gpu-kit: a folder whose run.sh needs only the GPU's driver
# make test-dist       the tests of the archives of `dist`, also an optimised build with the oldest Rust
# make test-programs   the C++ programs that the tests run
# make check           formatting, lints, the layout of src, and that include/ps/c_api.h is current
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
# More targets for `test-all` to make while its tests wait.
BESIDE_TESTS ?=

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:
.PHONY: all ps benchmark header clean FORCE

# Cargo, and any make that a test runs, would warn about a job server that they cannot reach.
# The flags and PROFILE are not for libzmq, which cargo would compile again whenever they change.
CARGO_ENV = env -u MAKEFLAGS -u MFLAGS -u CPPFLAGS -u CXXFLAGS -u PROFILE
RUN_CARGO = $(CARGO_ENV) $(CARGO)
# A target that uses these options has `libzmq` as a prerequisite.
CARGO_OPTIONS = --locked $(FEATURES) $(LIBZMQ_CONFIG:%=--config %)
# An incremental build is slower the first time, and takes gigabytes.
RUN_TESTS = CARGO_INCREMENTAL=0 $(RUN_CARGO) test
CARGO_TEST = $(RUN_TESTS) $(CARGO_OPTIONS)
IN_PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
HEADERS := $(sort $(shell find include -name '*.h'))

# The recipe of a file that holds $(1) and is rewritten only when that changes, so that a setting can be a
# prerequisite.
remember = @mkdir -p $(@D); text='$(subst ','\'',$(1))'; \
  [ "$$text" = "$$(cat $@ 2>/dev/null)" ] || printf '%s\n' "$$text" >$@

# A recipe's line that names the step, for a make that hides its commands.
progress = $(if $(SHOW_PROGRESS),@echo '$(1)')

include make/ps.mk make/library.mk make/tool.mk make/programs.mk make/test.mk make/python.mk make/byteps.mk make/examples.mk \
  make/install.mk make/dist.mk make/lint.mk make/rdma.mk make/gpu.mk make/abuse.mk make/curves.mk \
  make/fuzz.mk make/sanitizers.mk

all: libs build/pslite tests/test_benchmark

ps: build/libps.a

benchmark:
	@scripts/setup.sh build
	@$(MAKE) $(IN_PARALLEL) --silent SHOW_PROGRESS=1 libs tests/test_benchmark
	@tests/test_benchmark

header:
	UPDATE_C_HEADER=1 $(RUN_CARGO) check --locked --lib --no-default-features --features c-header

clean:
	rm -rf build deps tests/test_benchmark '$(RUST_TARGET_DIR)'

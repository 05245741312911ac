# Archives for machines without a network, and for those without Rust.

DIST_DIR ?= build/dist
# The files of glibc 2.17, to link the shared library and pslite against.
DIST_SYSROOT ?= $(CONDA_SYSROOT)
# A C++ compiler whose headers and libstdc++.a need no newer glibc, for libzmq.
DIST_CXX ?= $(shell realpath --canonicalize-missing '$(CONDA_DIR)')/gcc/bin/$(MACHINE)-conda_cos6-linux-gnu-g++
CONDA_DIR := $(CARGO_TARGET_DIR)/conda
MACHINE = $(shell uname -m)
CONDA_SYSROOT = $(CONDA_DIR)/glibc/$(MACHINE)-conda-linux-gnu/sysroot

DIST_NAME := pslite_rs-$(VERSION)
DIST_ENV = env -u MAKEFLAGS -u MFLAGS CARGO='$(CARGO)' CC='$(CC)'

.PHONY: dist dist-source dist-binary dist-sysroot dist-library test-dist
dist: dist-source dist-binary

dist-source:
	@CARGO='$(CARGO)' scripts/setup.sh rust
	$(DIST_ENV) scripts/pack-source.sh '$(DIST_DIR)/$(DIST_NAME).tar.gz'

dist-sysroot:
ifeq ($(origin DIST_SYSROOT),file)
	@scripts/conda-install.sh '$(CONDA_DIR)/glibc' sysroot_linux-$(patsubst x86_64,64,$(MACHINE))=2.17 || \
	  { echo 'Or set DIST_SYSROOT to a folder that has the headers and libraries of glibc 2.17.' >&2; exit 1; }
endif

ifeq ($(USE_ZMQ),0)
DIST_LIBRARY := build/libpslite_rs.a
dist-library: $(DIST_LIBRARY)
else
# Rust's code suits any glibc, but C++ needs the one that it was compiled for. So this is a second build.
DIST_LIBRARY := build/obj/portable.a
DIST_OUT := $(RUST_TARGET_DIR)/portable/$(notdir $(RUST_OUT))
dist-library: dist-sysroot
	@CARGO='$(CARGO)' scripts/setup.sh rust
ifeq ($(origin DIST_CXX),file)
	@scripts/conda-install.sh '$(CONDA_DIR)/gcc' gxx_impl_linux-$(patsubst x86_64,64,$(MACHINE))=7.3.0 || \
	  { echo 'Or set DIST_CXX to a C++ compiler for glibc 2.17, or USE_ZMQ=0.' >&2; exit 1; }
endif
	$(DIST_ENV) HOST_CXX='$(DIST_CXX)' scripts/build-library.sh $(PROFILE) '$(RUST_TARGET_DIR)/portable' 1
	@mkdir -p $(dir $(DIST_LIBRARY))
	scripts/seal-archive.sh $(DIST_OUT)/libpslite_rs.a $(DIST_OUT)/libpslite_rs.so $(DIST_LIBRARY)
endif

dist-binary: dist-sysroot dist-source dist-library build/pslite
	$(DIST_ENV) scripts/link-shared.sh $(DIST_LIBRARY) '$(DIST_SYSROOT)' build/obj/portable.so $(SHARED_FLAGS)
	scripts/link-tool.sh '$(DIST_SYSROOT)' '$(TOOL)' build/obj/portable-pslite $(BUILD_TOOL)
	$(DIST_ENV) scripts/pack-binary.sh '$(DIST_DIR)/$(DIST_NAME).tar.gz' $(VERSION) $(USE_ZMQ) $(DIST_LIBRARY) \
	  build/obj/portable.so build/obj/portable-pslite '$(DIST_DIR)/$(DIST_NAME)-linux-$(MACHINE).tar.gz'

test-dist: libzmq
	@scripts/setup.sh packaging
	$(CARGO_TEST) --test packaging dist:: -- --include-ignored

# Archives for machines without a network, and for those without Rust.

DIST_DIR ?= build/dist
# The files of glibc 2.17, to link the shared library and pslite against.
DIST_SYSROOT ?= $(CONDA_SYSROOT)
CONDA_DIR := $(CARGO_TARGET_DIR)/conda
MACHINE = $(shell uname -m)
CONDA_SYSROOT = $(CONDA_DIR)/glibc/$(MACHINE)-conda-linux-gnu/sysroot

DIST_NAME := pslite_rs-$(VERSION)
DIST_ENV = env -u MAKEFLAGS -u MFLAGS CARGO='$(CARGO)' CC='$(CC)'

.PHONY: dist dist-source dist-binary dist-sysroot test-dist
dist: dist-source dist-binary

dist-source:
	@CARGO='$(CARGO)' scripts/setup.sh rust
	$(DIST_ENV) scripts/pack-source.sh '$(DIST_DIR)/$(DIST_NAME).tar.gz'

dist-sysroot:
ifeq ($(origin DIST_SYSROOT),file)
	@scripts/conda-install.sh '$(CONDA_DIR)/glibc' sysroot_linux-$(patsubst x86_64,64,$(MACHINE))=2.17 || \
	  { echo 'Or set DIST_SYSROOT to a folder that has the headers and libraries of glibc 2.17.' >&2; exit 1; }
endif

dist-binary: dist-sysroot dist-source build/libpslite_rs.a build/pslite
	$(DIST_ENV) scripts/link-shared.sh build/libpslite_rs.a '$(DIST_SYSROOT)' build/obj/portable.so $(SHARED_FLAGS)
	scripts/link-tool.sh '$(DIST_SYSROOT)' '$(TOOL)' build/obj/portable-pslite $(BUILD_TOOL)
	$(DIST_ENV) scripts/pack-binary.sh '$(DIST_DIR)/$(DIST_NAME).tar.gz' $(VERSION) build/libpslite_rs.a \
	  build/obj/portable.so build/obj/portable-pslite '$(DIST_DIR)/$(DIST_NAME)-linux-$(MACHINE).tar.gz'

test-dist:
	@scripts/setup.sh test
	$(RUN_CARGO) test --locked --test packaging dist:: -- --include-ignored

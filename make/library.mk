# The Rust crate as a static and a shared library, and the paths at which ps-lite's users look for them.

ifeq ($(filter release dev,$(PROFILE)),)
$(error PROFILE is "$(PROFILE)", but must be "release" or "dev")
endif
ifneq ($(filter 0 1,$(firstword $(USE_ZMQ))),$(or $(strip $(USE_ZMQ)),nothing))
$(error USE_ZMQ is "$(USE_ZMQ)", but must be 0 or 1)
endif
FEATURES := $(if $(filter 0,$(USE_ZMQ)),--no-default-features --features table)

# A folder of its own: a plain `cargo build` writes libraries of the same names, without LTO.
RUST_TARGET_DIR := $(CARGO_TARGET_DIR)/make
RUST_OUT := $(RUST_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
RUST_SOURCES := Cargo.toml Cargo.lock build.rs .cargo/config.toml \
  $(shell find src -name '*.rs' -not -path 'src/bin/*' -not -path 'src/tool/*')
# The number changes only if a program linked against an older release would break.
SONAME := libpslite_rs.so.0
# Threads, fork handlers and the exit hook point into the library, so `dlclose` must not unmap it. These are
# not in a build script, because cargo would pass them on to the shared libraries of dependent crates.
SHARED_FLAGS := -Wl,-soname,$(SONAME),-z,nodelete

.PHONY: libs libzmq deps
libs: build/libpslite_rs.a build/libpslite_rs.so build/$(SONAME) build/libps.a

ifeq ($(wildcard Cargo.toml),)
# The binary archive, which has the libraries in place of the Rust code.
VERSION := $(shell cat prebuilt/version)
SHARED_LIBRARY := prebuilt/libpslite_rs.so
ifneq ($(and $(FEATURES),$(wildcard licenses/libzmq)),)
$(error The prebuilt libraries have libzmq in them. For USE_ZMQ=0, use the source archive)
endif

build/libpslite_rs.a: prebuilt/libpslite_rs.a
	@mkdir -p $(@D)
	cp $< $@

build/libpslite_rs.so: $(SHARED_LIBRARY)
else
VERSION := $(shell sed -n '/^version *=/{s/.*"\(.*\)".*/\1/p;q}' Cargo.toml)
SHARED_LIBRARY := $(RUST_OUT)/libpslite_rs.so

build/obj/rust.settings: FORCE
	$(call remember,$(RUST_OUT) $(FEATURES) $(RUSTFLAGS) $(SHARED_FLAGS))

# The stamp bears the time at which the build began, so a file saved during it is built next time.
$(RUST_OUT)/stamp: $(RUST_SOURCES) scripts/build-library.sh build/obj/rust.settings
	@CARGO='$(CARGO)' scripts/setup.sh rust
	@mkdir -p $(@D) && touch $@.new
	$(call progress,Building the library. The first build takes a few minutes)
	CARGO='$(CARGO)' scripts/build-library.sh $(PROFILE) '$(RUST_TARGET_DIR)' $(USE_ZMQ) -C link-arg=$(SHARED_FLAGS)
	@mv $@.new $@

build/libpslite_rs.a: $(RUST_OUT)/stamp scripts/seal-archive.sh
	scripts/seal-archive.sh $(RUST_OUT)/libpslite_rs.a $(SHARED_LIBRARY) $@

build/libpslite_rs.so: $(RUST_OUT)/stamp

# libzmq is compiled once. The library's build finds it in place, and the tests and clippy through this file.
ifeq ($(FEATURES),)
LIBZMQ_CONFIG := $(RUST_TARGET_DIR)/libzmq.toml
libzmq: $(LIBZMQ_CONFIG)

build/obj/libzmq.settings: FORCE
	$(call remember,$(CURDIR) $(RUST_OUT))

$(LIBZMQ_CONFIG): Cargo.toml Cargo.lock .cargo/config.toml scripts/build-libzmq.sh build/obj/libzmq.settings
	@CARGO='$(CARGO)' scripts/setup.sh build
	@mkdir -p $(@D)
	$(CARGO_ENV) CARGO='$(CARGO)' scripts/build-libzmq.sh $(PROFILE) '$(RUST_TARGET_DIR)' >$@
endif
endif

# Renamed into place, because writing over a library crashes the programs that have it loaded.
build/libpslite_rs.so:
	@mkdir -p $(@D)
	cp $(SHARED_LIBRARY) $@.new && mv $@.new $@

build/$(SONAME): | build/libpslite_rs.so
	ln -sf libpslite_rs.so $@

build/libps.a: build/libpslite_rs.a | deps
	cp $< $@

# Not a rule for each file, since the path may have spaces.
deps:
	@CXX='$(CXX)' scripts/make-deps.sh deps
	@$(if $(DEPS_PATH),CXX='$(CXX)' scripts/make-deps.sh '$(DEPS_PATH)')

deps/%: deps ;

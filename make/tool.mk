# The program `pslite`.

ifeq ($(wildcard Cargo.toml),)
TOOL := prebuilt/pslite
build/pslite: $(TOOL)
else
# Its profiles have folders of their own, so it and the library never overwrite each other's files.
TOOL_OUT := $(RUST_TARGET_DIR)/tool-$(PROFILE)
TOOL := $(TOOL_OUT)/pslite
BUILD_TOOL = $(RUN_CARGO) rustc --locked --bin pslite --no-default-features --features tool \
  --profile tool-$(PROFILE) --target-dir '$(RUST_TARGET_DIR)'

# The stamp bears the time at which the build began, so a file saved during it is built next time.
$(TOOL_OUT)/stamp: $(RUST_SOURCES) $(shell find src/bin src/tool -type f) build/obj/rust.settings
	@CARGO='$(CARGO)' scripts/setup.sh rust
	@mkdir -p $(@D) && touch $@.new
	$(BUILD_TOOL)
	@mv $@.new $@

build/pslite: $(TOOL_OUT)/stamp
endif

# Renamed into place, because a program cannot be written over while it runs.
build/pslite:
	@mkdir -p $(@D)
	cp $(TOOL) $@.new && mv $@.new $@

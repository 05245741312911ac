# The conformance suite under sanitizers. Each has a tree like the project's own, in which the tests find their
# program. The Rust code is instrumented too: RUSTC_BOOTSTRAP lets a stable compiler do that.

SANITIZED := build/sanitized
RUST_HOST = $(shell rustc --print host-tuple)
RUST_VERSION = $(word 2,$(shell rustc --version))
RUST_SOURCE_DIR := $(CONDA_DIR)/rust-src
# Which tests run, by parts of their names.
SANITIZED_TESTS ?= ::tcp ::shm_direct ::shm_ring
# The first needs the double of CUDA's driver. The others count or limit memory, or need gigabytes of it.
UNSANITIZED_TESTS := gpu allocations:: an_idle_node_is_small int_max_bytes scale:: refused_without_taking \
  bursts_of_many_sizes deleted_workers_leave_nothing_behind queued_small_requests_take huge_pages::
# One calls `exit` in a signal handler. ThreadSanitizer's own thread would be counted by the second, and wakes by a timer,
# so the third would never find all threads asleep.
test-thread-sanitizer: UNSANITIZED_TESTS += a_signal_handler_may_exit threads_and_descriptors_exist_only \
  nodes_that_wait_for_each_other_in_barriers_fail

$(SANITIZED)/address/%: SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
$(SANITIZED)/address/%: RUNTIME := -fsanitize=address,undefined -static-libasan -static-libubsan
$(SANITIZED)/thread/%: SANITIZE := -fsanitize=thread -Wno-tsan
# GCC's lacks functions that rustc's instrumentation calls.
$(SANITIZED)/thread/%: RUNTIME = -rdynamic -Wl,--whole-archive \
  $(wildcard $(shell rustc --print target-libdir)/librustc-*_rt.tsan.a) -Wl,--no-whole-archive
# ThreadSanitizer must see the standard library's locks, so that is compiled too.
$(SANITIZED)/thread/%: BUILD_STD := -Zbuild-std
$(SANITIZED)/thread/lib.a: rust-source

.PHONY: test-sanitizers test-address-sanitizer test-thread-sanitizer rust-source
test-sanitizers: test-address-sanitizer test-thread-sanitizer

test-address-sanitizer test-thread-sanitizer: test-%-sanitizer: libzmq
	@$(MAKE) $(IN_PARALLEL) $(SANITIZED)/$*/build/tests/conformance
	@rm -f $(SANITIZED)/$*/report.*
	PSLITE_TEST_ROOT=$(SANITIZED)/$* $(CARGO_TEST) --test conformance -- $(SANITIZED_TESTS) \
	  $(UNSANITIZED_TESTS:%=--skip %); status=$$?; \
	  ! find $(SANITIZED)/$* -name 'report.*' -exec cat {} + | grep '' && exit $$status

rust-source:
	@scripts/conda-install.sh '$(RUST_SOURCE_DIR)' rust-src=$(RUST_VERSION)

# The objects of the cases, in the tree of one sanitizer.
sanitized_objects = $(addprefix $(SANITIZED)/$(1)/,$(notdir $(CONFORMANCE_OBJECTS)))

.SECONDARY: $(SANITIZED)/address/lib.a $(SANITIZED)/thread/lib.a

$(SANITIZED)/%/lib.a: FORCE
	@mkdir -p $(@D)
	RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zsanitizer=$* -Zexternal-clangrt --cfg=$*_sanitizer' \
	  __CARGO_TESTS_ONLY_SRC_ROOT='$(abspath $(RUST_SOURCE_DIR))/lib/rustlib/src/rust/library' \
	  $(RUN_CARGO) rustc $(BUILD_STD) --locked --lib --crate-type staticlib --no-default-features --features table \
	  --target $(RUST_HOST) --target-dir '$(CARGO_TARGET_DIR)/sanitized/$*'
	cp --update --preserve=timestamps '$(CARGO_TARGET_DIR)/sanitized/$*/$(RUST_HOST)/debug/libpslite_rs.a' $@

$(call sanitized_objects,address): $(SANITIZED)/address/%.o: tests/cpp/conformance/%.cc
$(call sanitized_objects,thread): $(SANITIZED)/thread/%.o: tests/cpp/conformance/%.cc
$(call sanitized_objects,address) $(call sanitized_objects,thread): $(HEADERS) $(filter %.h,$(TEST_FILES))
	@mkdir -p $(@D)
	$(CXX) $(DIALECT) -Iinclude -O0 -g1 $(SANITIZE) -pthread -c $(filter %.cc,$^) -o $@

$(SANITIZED)/%/build/tests/conformance: tests/cpp/sanitizer_options.cc $(call sanitized_objects,%) $(SANITIZED)/%/lib.a
	@mkdir -p $(@D)
	$(CXX) -DSANITIZER_REPORTS='"$(abspath $(SANITIZED))/$*/report"' $^ $(RUNTIME) -pthread -ldl -lm -o $@

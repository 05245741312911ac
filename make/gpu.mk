# The tests on a real GPU, and the report on real hardware. They run from a kit: a folder that can be copied to a host without any tools.

GPU_KIT ?= build/gpu-kit
KIT_OBJ := build/obj/kit
# The host's libstdc++ may be older than the compiler's. Its unused parts, or a static libgcc, would need a newer glibc.
KIT_LINK = $(CXX) $(CXXFLAGS) $(LDFLAGS) -static-libstdc++ -Wl,--gc-sections
KIT_PROGRAMS := $(addprefix $(KIT_OBJ)/,benchmark conformance allocations gpu_copies)
KIT_PRELOADS := faulty_verbs.so gpu_verbs.so

.PHONY: hardware-report test-gpu gpu-kit pack-gpu-kit test-gpu-kit
test-gpu:
	@if [ -e Cargo.toml ] && $(CARGO) --version >/dev/null 2>&1; then \
	  $(MAKE) --no-print-directory gpu-kit; \
	elif [ -e '$(GPU_KIT)/run.sh' ]; then \
	  echo 'The kit cannot be built here, so $(GPU_KIT) runs as it is.'; \
	else \
	  echo 'There is no kit, and no cargo to build it. Run `make gpu-kit` elsewhere, and copy $(GPU_KIT) here.' >&2; \
	  exit 1; \
	fi
	bash '$(GPU_KIT)/run.sh' $(GPU_KIT_ARGS)

hardware-report: gpu-kit
	bash '$(GPU_KIT)/report.sh' build/pslite-report.txt

# Optimised whatever PROFILE is, since the kit measures.
gpu-kit:
	@scripts/setup.sh build
	@$(MAKE) $(IN_PARALLEL) PROFILE=release pack-gpu-kit

# Cargo names a test's program only in its messages.
pack-gpu-kit: $(KIT_PROGRAMS) $(KIT_OBJ)/libcuda.so $(KIT_PRELOADS:%=$(KIT_OBJ)/%) build/pslite libzmq
	$(CARGO_TEST) --no-run --test conformance --message-format json-render-diagnostics >$(KIT_OBJ)/cargo.json
	scripts/pack-gpu-kit.sh '$(GPU_KIT)' build/pslite tests/test_benchmark=$(KIT_OBJ)/benchmark \
	  build/tests/cuda/libcuda.so=$(KIT_OBJ)/libcuda.so \
	  $(foreach name,conformance allocations gpu_copies $(KIT_PRELOADS),build/tests/$(name)=$(KIT_OBJ)/$(name)) \
	  "conformance-tests=$$(sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' $(KIT_OBJ)/cargo.json)"

# A kit of its own, from the library that the other tests use, so that none is built twice.
test-gpu-kit: libzmq
	@$(MAKE) $(IN_PARALLEL) GPU_KIT=build/tests/gpu-kit pack-gpu-kit build/tests/cuda/libcuda.so
	$(CARGO_TEST) --test benchmark -- --ignored gpu_kit::

$(KIT_OBJ)/benchmark: $(BENCHMARK_OBJECTS)
$(KIT_OBJ)/conformance: $(CONFORMANCE_OBJECTS)
$(KIT_OBJ)/allocations: build/obj/allocations.o
$(KIT_OBJ)/gpu_copies: build/obj/benchmark/copies/gpu_copies.o

$(KIT_PROGRAMS): build/libpslite_rs.a make/gpu.mk
	@mkdir -p $(@D)
	$(KIT_LINK) $(filter %.o,$^) build/libpslite_rs.a -pthread -ldl -o $@

$(KIT_OBJ)/libcuda.so: $(DOUBLE_OBJECTS) make/gpu.mk
	@mkdir -p $(@D)
	$(KIT_LINK) -shared -Wl,-soname,libcuda.so.1,-z,nodelete,--exclude-libs,ALL $(DOUBLE_OBJECTS) -pthread -o $@

$(KIT_OBJ)/%_verbs.so: tests/cpp/conformance/preload/%_verbs.cc build/tests/%_verbs.so make/gpu.mk
	@mkdir -p $(@D)
	$(KIT_LINK) $(DIALECT) -shared -fPIC -Wl,--exclude-libs,ALL $< -ldl -o $@

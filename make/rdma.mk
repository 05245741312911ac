# The tests that need an RDMA device. Without one, they run in a virtual machine that has Soft-RoCE.

WITH_RDMA := $(CURDIR)/scripts/with-rdma.sh

# The virtual machine is slow, so only `test-rdma-exhaustive` runs every variant of every test.
RDMA_SKIPPED := --skip _exhaustive

.PHONY: test-rdma test-rdma-exhaustive
test-rdma-exhaustive:
	@RDMA_LAB_TIMEOUT=$${RDMA_LAB_TIMEOUT:-3600} $(MAKE) --no-print-directory test-rdma RDMA_SKIPPED=

test-rdma: export RDMA_LAB_TIMEOUT ?= 1200
test-rdma: libzmq
	@scripts/setup.sh test
	@scripts/setup.sh byteps
	@$(MAKE) $(IN_PARALLEL) all test-programs
	@$(MAKE) $(IN_PARALLEL) build-byteps GPU_KIT=build/tests/gpu-kit pack-gpu-kit
	$(CARGO_TEST) --config 'target."cfg(all())".runner = ["$(WITH_RDMA)"]' \
	  --test conformance --test api --test preemption --test tool --test benchmark -- --ignored rdma $(RDMA_SKIPPED)
	@if found=$$(tests/byteps/find-python.sh); then \
	  '$(WITH_RDMA)' $(BYTEPS_PYTHON) -B -m pytest -m rdma tests/byteps; \
	else \
	  echo "SKIPPED the test of BytePS over RDMA: $$found" >&2; \
	fi

test-programs: build/tests/faulty_verbs.so build/tests/gpu_verbs.so

build/tests/gpu_verbs.so: tests/cpp/gpu/controls.h
build/tests/%_verbs.so: tests/cpp/conformance/preload/%_verbs.cc tests/cpp/conformance/preload/next.h
	@mkdir -p $(@D)
	$(CXX) $(DIALECT) $(CXXFLAGS) -shared -fPIC $< -ldl -o $@

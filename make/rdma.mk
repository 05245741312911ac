# The tests that need an RDMA device. Without one, they run in a virtual machine that has Soft-RoCE.

WITH_RDMA := $(CURDIR)/scripts/with-rdma.sh

.PHONY: test-rdma
test-rdma: export RDMA_LAB_TIMEOUT ?= 1200
test-rdma:
	@scripts/setup.sh test
	@$(MAKE) $(IN_PARALLEL) all test-programs build-byteps
	$(RUN_CARGO) test --locked --config 'target."cfg(all())".runner = ["$(WITH_RDMA)"]' \
	  --test conformance --test tool --test benchmark -- --ignored rdma
	@if found=$$(tests/byteps/find-python.sh); then \
	  '$(WITH_RDMA)' $(BYTEPS_PYTHON) -B -m pytest -m rdma tests/byteps; \
	else \
	  echo "SKIPPED the test of BytePS over RDMA: $$found" >&2; \
	fi

test-programs: build/tests/faulty_verbs.so

build/tests/faulty_verbs.so: tests/cpp/conformance/preload/faulty_verbs.cc
	@mkdir -p $(@D)
	$(CXX) $(DIALECT) $(CXXFLAGS) -shared -fPIC $< -ldl -o $@

# The C++ programs: the benchmark, and those that the tests run.

# The objects of the sources in one folder of tests/cpp.
objects_of = $(patsubst tests/cpp/%.cc,build/obj/%.o,$(sort $(wildcard tests/cpp/$(1)/*.cc)))
BENCHMARK_OBJECTS := $(call objects_of,benchmark)
CONFORMANCE_OBJECTS := $(call objects_of,conformance)
DOUBLE_OBJECTS := $(call objects_of,gpu/double)

# The benchmark is part of every user's build, so neither an old compiler nor a new warning may stop it.
DIALECT := -std=c++17 -Wall -Wextra -Werror
$(BENCHMARK_OBJECTS): DIALECT := -std=c++14 -Wall -Wextra

.PHONY: test-programs
test-programs: tests/test_benchmark build/tests/conformance build/tests/allocations build/tests/abuse \
  build/tests/cuda/libcuda.so

tests/test_benchmark: $(BENCHMARK_OBJECTS)
build/tests/conformance: $(CONFORMANCE_OBJECTS)
build/tests/allocations: build/obj/allocations.o
build/tests/abuse: build/obj/abuse.o

tests/test_benchmark build/tests/conformance build/tests/allocations build/tests/abuse: build/libpslite_rs.a
	@mkdir -p $(@D)
	$(call progress,Linking $@)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) $(filter %.o,$^) build/libpslite_rs.a -pthread -ldl -o $@

# The double of CUDA's driver. It is compiled against NVIDIA's own header, which may not be passed on.
CUDA_INCLUDE := build/cuda/include
$(DOUBLE_OBJECTS): DIALECT += -fPIC -fvisibility=hidden -Wmissing-declarations -isystem $(CUDA_INCLUDE)
$(DOUBLE_OBJECTS): $(CUDA_INCLUDE)/cuda.h

build/tests/cuda/libcuda.so: $(DOUBLE_OBJECTS)
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -Wl,-soname,libcuda.so.1,-z,nodelete,-z,defs $^ -pthread -o $@
	ln -sf libcuda.so $@.1

$(CUDA_INCLUDE)/cuda.h: make/cuda-header.txt
	python3 -m venv --clear $(dir $(@D))
	$(dir $(@D))bin/python -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
	  --platform manylinux2014_x86_64 --target $(dir $(@D))wheel --requirement $<
	@mkdir -p $(@D)
	cp $(dir $(@D))wheel/nvidia/cuda_runtime/include/cuda.h $@

build/obj/cxx.settings: FORCE
	$(call remember,$(CXX) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS))

COMPILE = $(CXX) $(DIALECT) -Iinclude $(CPPFLAGS) $(CXXFLAGS) -pthread -MMD -MP

build/obj/%.o: tests/cpp/%.cc build/obj/cxx.settings make/programs.mk
	@mkdir -p $(@D)
	$(call progress,Compiling $<)
	$(COMPILE) $(PRECOMPILED:%.gch=-include %) -c $< -o $@

# The cases share one header, and through it most of the standard library, so it is parsed only once.
CASES_HEADER := build/obj/conformance/job.h.gch
$(CONFORMANCE_OBJECTS): PRECOMPILED := $(CASES_HEADER)
$(CONFORMANCE_OBJECTS): $(CASES_HEADER)

$(CASES_HEADER): tests/cpp/conformance/job.h build/obj/cxx.settings make/programs.mk
	@mkdir -p $(@D)
	$(COMPILE) -x c++-header $< -o $@

-include $(wildcard $(addsuffix *.d,build/obj/ build/obj/*/ build/obj/*/*/))

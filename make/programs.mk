# The C++ programs: the benchmark, and those that the tests run.

objects = $(patsubst tests/cpp/%.cc,build/obj/%.o,$(sort $(wildcard $(1))))
BENCHMARK_OBJECTS := $(call objects,tests/cpp/benchmark/*.cc)
CONFORMANCE_OBJECTS := $(call objects,tests/cpp/conformance/*.cc)
OBJECTS := $(BENCHMARK_OBJECTS) $(CONFORMANCE_OBJECTS) build/obj/allocations.o

# The benchmark is part of every user's build, so neither an old compiler nor a new warning may stop it.
DIALECT := -std=c++17 -Wall -Wextra -Werror
$(BENCHMARK_OBJECTS): DIALECT := -std=c++14 -Wall -Wextra

.PHONY: test-programs
test-programs: tests/test_benchmark build/tests/conformance build/tests/allocations

# A folder is a prerequisite so that removing a source links again.
tests/test_benchmark: $(BENCHMARK_OBJECTS) tests/cpp/benchmark
build/tests/conformance: $(CONFORMANCE_OBJECTS) tests/cpp/conformance
build/tests/allocations: build/obj/allocations.o

tests/test_benchmark build/tests/conformance build/tests/allocations: build/libpslite_rs.a
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) $(filter %.o,$^) build/libpslite_rs.a -pthread -ldl -o $@

build/obj/cxx.settings: FORCE
	$(call remember,$(CXX) $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS))

build/obj/%.o: tests/cpp/%.cc build/obj/cxx.settings make/programs.mk
	@mkdir -p $(@D)
	$(CXX) $(DIALECT) -Iinclude $(CPPFLAGS) $(CXXFLAGS) -pthread -MMD -MP -c $< -o $@

-include $(OBJECTS:.o=.d)

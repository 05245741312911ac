# The examples in C and C++. Cargo builds the one in Rust.

EXAMPLE_SOURCES := $(wildcard examples/*.c examples/*.cc)

.PHONY: examples
examples: $(addprefix build/,$(basename $(EXAMPLE_SOURCES)))

build/examples/%: examples/%.cc $(HEADERS) build/libpslite_rs.a
	@mkdir -p $(@D)
	$(CXX) -std=c++11 -Wall -Wextra -Iinclude $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) $< build/libpslite_rs.a \
	  -pthread -ldl -o $@

build/examples/%: examples/%.c include/ps/c_api.h build/libpslite_rs.a
	@mkdir -p $(@D)
	$(CC) -std=c99 -Wall -Wextra -Iinclude $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) $< build/libpslite_rs.a \
	  -pthread -ldl -lm -o $@

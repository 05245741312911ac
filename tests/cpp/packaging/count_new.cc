#include "count_new.h"

#include <cstdlib>
#include <new>

static long calls = 0;

long NewCalls() { return calls; }

// The standard library's array forms call these.
void* operator new(std::size_t size) {
  ++calls;
  if (void* memory = std::malloc(size + 1)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

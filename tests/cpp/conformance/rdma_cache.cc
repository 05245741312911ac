// Memory that is registered for being used again and again, and pages that leave a registration behind.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rdma.h"

namespace conformance {
namespace {

constexpr size_t kBytes = kMebibyte / 4;
constexpr int kAccess = PROT_READ | PROT_WRITE;

uint64_t Registrations() { return ps::ext::GetStatistics().registrations; }
uint64_t RegisteredBytes() { return ps::ext::GetStatistics().registered_bytes; }

void MapAgain(char* start, size_t size) {
  EXPECT(mmap(start, size, kAccess, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
}

void Move(char* from, char* to) {
  EXPECT(mremap(from, kBytes, kBytes, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
}

/// Makes round trips with new values, and returns whether any has copied none of them.
bool ComesToMoveInPlace(Worker& worker, Bytes& pushed, Bytes& pulled, int round_trips) {
  static uint64_t seed = 0;
  bool was_in_place = false;
  for (int round = 0; round < round_trips; ++round) {
    const uint64_t before = ps::ext::GetStatistics().rdma_staged_bytes;
    ExpectRoundTrip(worker, pushed, pulled, ++seed);
    was_in_place |= ps::ext::GetStatistics().rdma_staged_bytes - before < pushed.size() / 2;
  }
  return was_in_place;
}

/// The old pages still hold the old bytes, and a stale registration would use those. The variant is `pinned`,
/// `used`, or `promised` for a program that unpins what it frees.
CASE(pages_that_are_replaced_are_never_stale) {
  using Replace = void (*)(char*, char*);
  const Replace ways[] = {
      [](char* one, char* other) {
        for (char* start : {one, other}) MapAgain(start + kBytes / 4, kBytes / 2);
      },
      [](char* one, char* other) {
        for (char* start : {one, other}) {
          EXPECT_EQ(munlock(start, kBytes), 0);
          EXPECT_EQ(madvise(start + kBytes / 4, kBytes / 2, MADV_DONTNEED), 0);
        }
      },
      // As `realloc` moves one array to where another was.
      [](char* one, char* other) {
        char* const spare = Pages(kBytes).data();
        Move(one, spare);
        Move(other, one);
        Move(spare, other);
      },
      [](char* one, char* other) {
        for (char* start : {one, other}) {
          MapAgain(start, kBytes);
          EXPECT_EQ(mlock(start, kBytes), 0);
        }
      },
  };
  RunNode(Mirror(), [&](Worker& worker) {
    for (const Replace replace : ways) {
      Bytes pushed = Pages(kBytes);
      Bytes pulled = Pages(kBytes);
      for (const Bytes& pages : {pushed, pulled}) {
        if (Variant() != "used") Pin(pages);
      }
      Say(ComesToMoveInPlace(worker, pushed, pulled, Variant() == "used" ? 3 : 1) ? "in place" : "copied");
      for (const Bytes& pages : {pushed, pulled}) {
        if (Variant() == "promised") ps::ext::UnpinMemory(pages.data(), pages.size());
      }
      replace(pushed.data(), pulled.data());
      ComesToMoveInPlace(worker, pushed, pulled, 2);
    }
  });
}

CASE(says_whether_private_memory_moves_in_place) {
  RunNode(Mirror(), [](Worker& worker) {
    Bytes values = Pages(kBytes);
    Say(ComesToMoveInPlace(worker, values, values, 3) ? "in place" : "copied");
  });
}

/// Another process could cut the file's pages out, and the kernel would not say so.
CASE(says_whether_shared_memory_moves_in_place) {
  RunNode(Mirror(), [](Worker& worker) {
    const int file = memfd_create("values", MFD_CLOEXEC);
    EXPECT_EQ(ftruncate(file, kBytes), 0);
    Bytes shared(static_cast<char*>(mmap(nullptr, kBytes, kAccess, MAP_SHARED, file, 0)), kBytes);
    const bool is_in_place = ComesToMoveInPlace(worker, shared, shared, 3);
    Say(is_in_place ? "in place" : "copied");
    if (is_in_place) return;
    EXPECT_EQ(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kBytes), 0);
    ComesToMoveInPlace(worker, shared, shared, 1);
  });
}

CASE(new_memory_at_an_old_place_is_registered_as_soon) {
  RunNode(Mirror(), [](Worker& worker) {
    Bytes values = Pages(kBytes);
    for (int mapping = 0; mapping < 4; ++mapping) {
      EXPECT(ComesToMoveInPlace(worker, values, values, 3));
      MapAgain(values.data(), kBytes);
    }
  });
}

CASE(freed_memory_gives_its_pages_back) {
  RunNode(Mirror(), [](Worker& worker) {
    const uint64_t before = RegisteredBytes();
    Bytes values = Pages(kBytes);
    EXPECT(ComesToMoveInPlace(worker, values, values, 2));
    EXPECT(RegisteredBytes() > before);
    MapAgain(values.data(), kBytes);
    SleepUntil([&] { return RegisteredBytes() == before; });
  });
}

CASE(a_fork_copies_nothing_that_is_only_cached) {
  RunNode(Mirror(), [](Worker& worker) {
    const uint64_t before = RegisteredBytes();
    Bytes values = Pages(kBytes);
    for (int forks = 0; forks < 3; ++forks) {
      EXPECT(ComesToMoveInPlace(worker, values, values, 2));
      const pid_t child = fork();
      if (child == 0) _exit(0);
      EXPECT_EQ(waitpid(child, nullptr, 0), child);
      SleepUntil([&] { return RegisteredBytes() == before; });
    }
  });
}

/// With 8 MiB of locked memory, there is room for only one of the arrays.
CASE(a_pin_displaces_what_is_only_cached) {
  RunNode(Mirror(), [](Worker& worker) {
    Bytes used = Pages(6 * kBytes);
    Bytes pinned = Pages(6 * kBytes);
    EXPECT(ComesToMoveInPlace(worker, used, used, 2));
    Pin(pinned);
    EXPECT(ComesToMoveInPlace(worker, pinned, pinned, 1));
  });
}

CASE(read_only_memory_can_be_pushed) {
  RunNode(Mirror(), [](Worker& worker) {
    const Bytes pushed = PagesHolding(Pattern(kBytes, 1));
    EXPECT_EQ(mprotect(pushed.data(), kBytes, PROT_READ), 0);
    for (int round = 0; round < 4; ++round) {
      Bytes pulled = Pages(kBytes);
      worker.Wait(worker.ZPush(Keys{KeyOf(0)}, pushed));
      worker.Wait(worker.ZPull(Keys{KeyOf(0)}, &pulled));
      EXPECT_SAME(pulled, pushed);
    }
  });
}

/// `PS_RDMA_CACHE_BYTES` has room for two of the arrays.
CASE(a_full_cache_keeps_what_it_has) {
  RunNode(Mirror(), [](Worker& worker) {
    const uint64_t before = Registrations();
    std::vector<Bytes> arrays{Pages(kBytes), Pages(kBytes), Pages(kBytes), Pages(kBytes)};
    int in_place = 0;
    for (int round = 0; round < 3; ++round) {
      in_place = 0;
      for (Bytes& values : arrays) in_place += ComesToMoveInPlace(worker, values, values, 1) ? 1 : 0;
    }
    EXPECT_EQ(in_place, 2);
    EXPECT_EQ(Registrations() - before, 2U);
  });
}

/// A registration of one part of a mapping must not keep the program from moving the whole.
CASE(a_mapping_can_grow_while_a_part_of_it_is_registered) {
  RunNode(Mirror(), [](Worker& worker) {
    const Bytes whole = Pages(4 * kBytes);
    Bytes part = whole.segment(kBytes, 2 * kBytes);
    EXPECT(ComesToMoveInPlace(worker, part, part, 2));
    EXPECT(mremap(whole.data(), whole.size(), 2 * whole.size(), MREMAP_MAYMOVE) != MAP_FAILED);
  });
}

}  // namespace
}  // namespace conformance

// Who owns which memory, and until when.
#include <fstream>
#include <new>

#include "job.h"

namespace conformance {
namespace {

/// Replies to a pull with `Pattern(cmd, first key)`.
void ReplyWithPattern(const Meta& meta, const Pairs& request, Server* server) {
  server->Response(meta, PairsOf(request.keys, Pattern(meta.cmd, request.keys[0]), {meta.cmd}));
}

CASE(a_finished_requests_memory_is_left_alone) {
  RunNode(Store(), [](Worker& worker) {
    for (const bool by_callback : {false, true}) {
      for (const int size : kSizes) {
        const Bytes expected = Pattern(2 * size, size + by_callback);
        const Bytes keys = PagesHolding(Bytes(KeyOnEachServer()));
        const Bytes pushed = PagesHolding(expected);
        Bytes pulled = Pages(expected.size());
        const Worker::Callback after_push = [&] { Forbid(pushed); };
        const Worker::Callback after_pull = [&] {
          EXPECT_SAME(pulled, expected);
          Forbid(pulled);
          Forbid(keys);
        };
        worker.Wait(worker.ZPush(Keys(keys), pushed, {}, 0, by_callback ? after_push : nullptr));
        after_push();
        worker.Wait(worker.ZPull(Keys(keys), &pulled, nullptr, 0, by_callback ? after_pull : nullptr));
        if (!by_callback) after_pull();
      }
    }
  });
}

CASE(an_abandoned_requests_memory_is_left_alone) {
  constexpr int kRelease = 0;
  std::vector<std::pair<Meta, Pairs>> withheld;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (meta.cmd != kRelease) {
          EXPECT_SAME(request.vals, Pattern(meta.cmd, 1));
          withheld.emplace_back(meta, request);
          return;
        }
        for (const auto& [asked, pairs] : withheld) server->Response(asked, pairs);
        server->Response(meta);
      },
      [](Worker& worker) {
        std::vector<Bytes> buffers;
        buffers.reserve(std::size(kSizes));
        {
          Worker short_lived(0, 1);
          for (const int size : kSizes) {
            Bytes& buffer = buffers.emplace_back(PagesHolding(Pattern(size, 1)));
            short_lived.ZPushPull({KeyOf(0)}, buffer, &buffer, nullptr, size, [] { EXPECT(false); });
          }
        }
        for (const Bytes& buffer : buffers) Forbid(buffer);
        worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, kRelease));
      });
}

CASE(a_callback_may_delete_the_output_arrays) {
  struct Outputs {
    Bytes vals;
    Lens lens;
  };
  RunNode(ReplyWithPattern, [](Worker& worker) {
    for (const int size : kSizes) {
      for (const int room : {0, size}) {
        const Bytes home = Pages(sizeof(Outputs));
        auto* outputs = new (home.data()) Outputs{Bytes(room), {}};
        worker.Wait(worker.ZPull({KeyOf(0, 7)}, &outputs->vals, &outputs->lens, size, [&] {
          EXPECT_SAME(outputs->vals, Pattern(size, 7));
          EXPECT_SAME(outputs->lens, Ints{size});
          outputs->~Outputs();
          Forbid(home);
        }));
      }
    }
  });
}

// The servers swap sizes, so the first one's reply belongs where the second one's input still lies.
CASE(push_pull_works_in_place) {
  constexpr int kTiny = 8;
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const int received = ps::MyRank() == 0 ? kTiny : meta.cmd;
        const int replied = kTiny + meta.cmd - received;
        EXPECT(meta.push && meta.pull);
        EXPECT_SAME(request.lens, Ints{received});
        EXPECT_SAME(request.vals, Pattern(received, ps::MyRank()));
        server->Response(meta, PairsOf(request.keys, Pattern(replied, 10 + ps::MyRank()), {replied}));
      },
      [](Worker& worker) {
        for (const int size : {kSmall, kMedium, kLarge, 8 * kLarge}) {
          Bytes vals = Concatenated({Pattern(kTiny, 0), Pattern(size, 1)});
          Lens lens{kTiny, size};
          const char* const address = vals.data();
          worker.Wait(worker.ZPushPull(KeyOnEachServer(), vals, &vals, &lens, size));
          EXPECT(vals.data() == address);
          EXPECT_SAME(vals, Concatenated({Pattern(size, 10), Pattern(kTiny, 11)}));
          EXPECT_SAME(lens, Ints{size, kTiny});
        }
      });
}

CASE(a_pull_may_be_shorter_than_its_buffer) {
  RunNode(ReplyWithPattern, [](Worker& worker) {
    for (const int size : kSizes) {
      Bytes vals(3 * size, 'x');
      Lens lens{size + 1, size + 2};
      worker.Wait(worker.ZPull(KeyOnEachServer(), &vals, &lens, size));
      EXPECT_SAME(vals, Concatenated({Pattern(size, KeyOf(0)), Pattern(size, KeyOf(1)), Bytes(size, 'x')}));
      EXPECT_SAME(lens, Ints{size, size});
    }
  });
}

CASE(a_pull_arrives_with_keys_alone) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT(meta.pull && !meta.push);
        EXPECT(request.lens.empty() && request.vals.empty());
        ReplyWithPattern(meta, request, server);
      },
      [](Worker& worker) {
        for (const int size : kSizes) {
          Bytes vals(size);
          Lens lens{size};
          worker.Wait(worker.ZPull({KeyOf(0, 3)}, &vals, &lens, size));
          EXPECT_SAME(vals, Pattern(size, 3));
        }
      });
}

CASE(request_data_outlives_the_handler_and_is_released_elsewhere) {
  constexpr int kPushes = 30;
  struct Kept {
    Meta meta;
    Pairs pairs;
    const char* address = nullptr;
  };
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [](Worker& worker) {
      Ints timestamps(kPushes);
      for (int number = 0; number < kPushes; ++number) {
        const int size = kSizes[number % 3];
        timestamps[number] = worker.ZPush({KeyOf(0, number)}, Pattern(size, number), {size}, number);
      }
      WaitForAll(worker, timestamps);
    });
  }
  std::vector<Kept> kept(kPushes);
  Counter arrived;
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs& request, Server*) {
    kept.at(meta.cmd) = {meta, request, request.vals.data()};
    arrived.Add();
  });
  Join();
  InThreads(3, [&](int engine) {
    for (int number = engine; number < kPushes; number += 3) {
      arrived.Await(std::min(number + 5, kPushes));
      const Kept taken = std::move(kept[number]);
      EXPECT(taken.pairs.vals.data() == taken.address);
      EXPECT_SAME(taken.pairs.keys, Keys{KeyOf(0, number)});
      EXPECT_SAME(taken.pairs.vals, Pattern(kSizes[engine], number));
      EXPECT_SAME(taken.pairs.lens, Ints{kSizes[engine]});
      server.Response(taken.meta);
    }
  });
  ps::Finalize(0);
}

CASE(acknowledged_data_survives_later_pushes_from_the_same_memory) {
  constexpr int kPushes = 12;
  std::vector<Bytes> kept;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        server->Response(meta);
        kept.push_back(request.vals);
      },
      [](Worker& worker) {
        const Bytes reused(kLarge);
        for (int number = 0; number < kPushes; ++number) {
          Bytes vals = reused.segment(0, kSizes[number % 3]);
          vals.CopyFrom(Pattern(vals.size(), number));
          worker.Wait(worker.ZPush({KeyOf(0)}, vals));
          std::fill(vals.begin(), vals.end(), 0);
        }
      });
  if (!ps::IsServer()) return;
  for (int number = 0; number < kPushes; ++number) {
    EXPECT_SAME(kept.at(number), Pattern(kSizes[number % 3], number));
  }
}

// As BytePS does: the sum is built in the first push to arrive, and goes to every worker from there.
CASE(a_server_may_sum_doubles_in_a_received_array) {
  using Doubles = ps::SArray<double>;
  const auto ramp = [](size_t count, double slope) {
    Doubles vals(count);
    double next = 0;
    for (double& val : vals) val = next += slope;
    return vals;
  };
  Doubles sum;
  std::vector<Meta> withheld;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(reinterpret_cast<uintptr_t>(request.vals.data()) % 64, 0);
        const Doubles vals(request.vals);
        if (withheld.empty()) {
          sum = vals;
        } else {
          std::transform(vals.begin(), vals.end(), sum.begin(), sum.begin(), std::plus<>());
        }
        withheld.push_back(meta);
        if (static_cast<int>(withheld.size()) < ps::NumWorkers()) return;
        for (const Meta& each : withheld) server->Response(each, PairsOf(request.keys, Bytes(sum)));
        withheld.clear();
      },
      [&](Worker& worker) {
        for (const int size : kSizes) {
          const Doubles mine = ramp(size / 8, ps::MyRank() + 1);
          Bytes pulled = OutputFor(size);
          worker.Wait(worker.ZPushPull({KeyOf(0)}, Bytes(mine), &pulled));
          EXPECT_SAME(Doubles(pulled), ramp(size / 8, 1 + 2 + 3));
          EXPECT_SAME(mine, ramp(size / 8, ps::MyRank() + 1));
        }
      });
}

/// Made before `main`, and so destroyed after everything of the library's.
struct CheckedAtExit {
  std::vector<Bytes> arrays;

  ~CheckedAtExit() {
    if (arrays.empty()) return;
    for (const Bytes& array : arrays) EXPECT_SAME(array, Pattern(array.size(), 1));
    arrays.clear();
    Say("released at exit");
  }
} checked_at_exit;

CASE(received_arrays_last_until_the_process_exits) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        checked_at_exit.arrays.push_back(request.vals);
        server->Response(meta);
      },
      [](Worker& worker) {
        for (const int size : kSizes) worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(size, 1)));
      });
}

CASE(keeping_all_received_data_never_stops_the_flow) {
  constexpr int kPushes = 10'000;
  const Bytes large = Pattern(kLarge, 1);
  // 300 MB in all.
  const auto value_of = [&](int number) { return number % 50 == 0 ? large : Pattern(kSmall, number); };
  std::vector<Bytes> hoard;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        hoard.push_back(request.vals);
        server->Response(meta);
      },
      [&](Worker& worker) {
        // One for all, as on the host.
        const Bytes twin = Twin(large);
        Ints timestamps(kPushes);
        for (int number = 0; number < kPushes; ++number) {
          const Bytes vals = value_of(number);
          timestamps[number] = worker.ZPush({KeyOf(0)}, vals.data() == large.data() ? twin : vals);
        }
        WaitForAll(worker, timestamps);
      });
  if (!ps::IsServer()) return;
  for (int number = 0; number < kPushes; ++number) EXPECT_SAME(hoard.at(number), value_of(number));
}

/// A figure of /proc/self/status, in bytes.
int64_t ProcessBytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) continue;
  int64_t kibibytes = 0;
  EXPECT(static_cast<bool>(status >> kibibytes));
  return kibibytes << 10;
}

// The server keeps each burst until the next begins. The sizes differ, so no block of one serves another.
CASE(bursts_of_many_sizes_share_memory_and_give_it_back) {
  static constexpr int kBurstBytes = 64 << 20;
  std::vector<Bytes> kept;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (!kept.empty() && kept[0].size() != request.vals.size()) kept.clear();
        kept.push_back(request.vals);
        if (meta.cmd == 1) {
          EXPECT(ps::ext::GetStatistics().pool_bytes < 3 * kBurstBytes);
          SleepUntil([] { return ps::ext::GetStatistics().pool_bytes < kBurstBytes; });
          EXPECT(ProcessBytes("VmHWM:") < 3 * kBurstBytes);
          SleepUntil([] { return ProcessBytes("RssAnon:") < kBurstBytes; });
        }
        server->Response(meta);
      },
      [](Worker& worker) {
        for (const int size : {100'000, 200'000, 50'000, kLarge}) {
          const Bytes vals = Pattern(size, 1);
          for (int sent = 0; sent < kBurstBytes; sent += size) worker.Wait(worker.ZPush({KeyOf(0)}, vals));
        }
        worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, 1));
      });
}

// The arenas of the first burst go in the pause. Values must not be read from their pages afterwards.
CASE(registered_blocks_go_back_and_come_again) {
  constexpr int kPushes = 36;
  constexpr int kPause = -1;
  std::vector<Bytes> kept;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (meta.cmd == kPause) {
          const uint64_t peak = ps::ext::GetStatistics().registered_bytes;
          kept.clear();
          SleepUntil([&] { return ps::ext::GetStatistics().registered_bytes + (32 << 20) <= peak; });
        } else {
          kept.push_back(request.vals);
        }
        server->Response(meta, request);
      },
      [](Worker& worker) {
        for (const int round : {0, 1}) {
          if (round > 0) worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, kPause));
          const Bytes pushed = Pattern(kLarge, round);
          for (int number = 0; number < kPushes; ++number) {
            Bytes pulled(kLarge);
            worker.Wait(worker.ZPushPull({KeyOf(0)}, pushed, &pulled));
            EXPECT_SAME(pulled, pushed);
          }
        }
      });
}

CASE(a_reply_that_owns_its_data_is_kept_until_it_is_sent) {
  Counter freed;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        const Bytes pages = PagesHolding(Pattern(meta.cmd, 1));
        Bytes owner;
        owner.reset(pages.data(), pages.size(), [&freed, pages](const char*) {
          Forbid(pages);
          freed.Add();
        });
        server->Response(meta, PairsOf(request.keys, owner));
      },
      [](Worker& worker) {
        for (const int size : kSizes) {
          Bytes pulled = OutputFor(size);
          worker.Wait(worker.ZPull({KeyOf(0)}, &pulled, nullptr, size));
          EXPECT_SAME(pulled, Pattern(size, 1));
        }
      });
  if (ps::IsServer()) EXPECT_EQ(freed.count(), std::size(kSizes));
}

CASE(one_pairs_object_serves_for_many_replies) {
  constexpr int kPulls = 12;
  std::vector<Bytes> store(kPulls);
  for (int number = 0; number < kPulls; ++number) store[number] = Pattern(kSizes[number % 3], number);
  std::vector<Meta> withheld;
  RunNode(
      [&](const Meta& meta, const Pairs&, Server* server) {
        withheld.push_back(meta);
        if (withheld.size() < kPulls) return;
        Pairs reply;
        for (const Meta& each : withheld) {
          const Bytes& stored = store[each.cmd];
          reply.keys = {each.key};
          reply.lens = {stored.size()};
          reply.vals = Bytes(stored.data(), stored.size(), false);
          server->Response(each, reply);
        }
      },
      [&](Worker& worker) {
        std::vector<Bytes> vals(kPulls);
        std::vector<Lens> lens(kPulls);
        Ints timestamps(kPulls);
        for (int number = 0; number < kPulls; ++number) {
          vals[number] = OutputFor(store[number].size());
          timestamps[number] = worker.ZPull({KeyOf(0, number)}, &vals[number], &lens[number], number);
        }
        WaitForAll(worker, timestamps);
        for (int number = 0; number < kPulls; ++number) {
          EXPECT_SAME(vals[number], store[number]);
          EXPECT_SAME(lens[number], Ints{kSizes[number % 3]});
        }
      });
}

}  // namespace
}  // namespace conformance

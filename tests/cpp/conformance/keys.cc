// Shapes of keys, values and lengths that ps-lite lets through, and that its users send.
#include <climits>
#include <numeric>

#include "job.h"

namespace conformance {
namespace {

CASE(each_server_gets_its_range_of_keys_unchanged) {
  constexpr ps::Key kShare = UINT64_MAX / 3;
  const Keys keys{ps::Key{0}, kShare - 1, kShare, 2 * kShare - 1, 2 * kShare, 3 * kShare - 1};
  const Bytes vals = Pattern(6 * kSmall, 1);
  int calls = 0;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        const size_t first = 2 * ps::MyRank();
        EXPECT_SAME(request.keys, keys.segment(first, first + 2));
        EXPECT_SAME(request.vals, vals.segment(first * kSmall, (first + 2) * kSmall));
        ++calls;
        server->Response(meta);
      },
      [&](Worker& worker) { worker.Wait(worker.ZPush(keys, vals)); });
  EXPECT_EQ(calls, ps::IsServer() ? 1 : 0);
  const std::vector<ps::Range>& ranges = ps::Postoffice::Get()->GetServerKeyRanges();
  EXPECT_EQ(ranges.size(), 3);
  for (ps::Key rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(ranges[rank].begin(), kShare * rank);
    EXPECT_EQ(ranges[rank].end(), kShare * (rank + 1));
  }
}

/// Pushes the shares as one request, and expects each server to get exactly its own.
void ExpectSharesToArrive(const std::function<Pairs(int rank, int size)>& share_of) {
  size_t calls = 0;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        const Pairs share = share_of(ps::MyRank(), meta.cmd);
        EXPECT(meta.push && !meta.pull);
        EXPECT_SAME(request.keys, share.keys);
        EXPECT_SAME(request.vals, share.vals);
        EXPECT_SAME(request.lens, share.lens);
        ++calls;
        server->Response(meta);
      },
      [&](Worker& worker) {
        for (const int size : kSizes) {
          Pairs all;
          for (int rank = 0; rank < ps::NumServers(); ++rank) {
            const Pairs share = share_of(rank, size);
            all.keys.append(share.keys);
            all.vals.append(share.vals);
            all.lens.append(share.lens);
          }
          worker.Wait(worker.ZPush(all.keys, all.vals, all.lens, size));
        }
      });
  if (ps::IsServer()) EXPECT_EQ(calls, std::size(kSizes));
}

CASE(a_servers_keys_may_be_unsorted) {
  ExpectSharesToArrive([](int rank, int size) {
    return PairsOf({KeyOf(rank, 900), KeyOf(rank, 2), KeyOf(rank, 50)}, Pattern(size + 3, rank),
                   {1, size, 2});
  });
}

/// Of three servers, in no order and with a repeat. Every pair of neighbours has two owners.
Keys MixedKeys() {
  return {ps::kMaxKey, KeyOf(0, 9), KeyOf(1), KeyOf(0, 2), KeyOf(2, 5), KeyOf(0, 9), KeyOf(1, 1)};
}

/// The pairs of `MixedKeys` that have these indices. Each key has `size` bytes, or if `size` is negative, its
/// own number of them and lens.
Pairs MixedPairs(const Ints& indices, int size, int seed = 0) {
  Pairs pairs;
  for (const int index : indices) {
    const int len = size >= 0 ? size : (index % 3) * (index - size);
    pairs.keys.push_back(MixedKeys()[index]);
    pairs.vals.append(Pattern(len, index + seed));
    if (size < 0) pairs.lens.push_back(len);
  }
  return pairs;
}

CASE(keys_in_any_order_reach_their_owners_and_values_come_back_in_that_order) {
  constexpr int kAnswer = 100;
  const Ints owned[] = {{1, 3, 5}, {2, 6}, {0, 4}};
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        const Pairs expected = MixedPairs(owned[ps::MyRank()], meta.cmd);
        EXPECT_SAME(request.keys, expected.keys);
        EXPECT_SAME(request.vals, meta.push ? expected.vals : Bytes());
        EXPECT_SAME(request.lens, meta.push ? expected.lens : Lens());
        server->Response(meta, meta.pull ? MixedPairs(owned[ps::MyRank()], meta.cmd, kAnswer) : Pairs());
      },
      [&](Worker& worker) {
        Ints all(MixedKeys().size());
        std::iota(all.begin(), all.end(), 0);
        for (const int size : {kSmall, -kSmall, kMedium, -kMedium, kLarge / 4, -kLarge / 4}) {
          Pairs pairs = MixedPairs(all, size);
          const Pairs answer = MixedPairs(all, size, kAnswer);
          Lens* const lens = size < 0 ? &pairs.lens : nullptr;
          worker.Wait(worker.ZPush(pairs.keys, pairs.vals, pairs.lens, size));

          worker.Wait(worker.ZPushPull(pairs.keys, pairs.vals, &pairs.vals, lens, size, [] {}));
          EXPECT_SAME(pairs.vals, answer.vals);
          EXPECT_SAME(pairs.lens, answer.lens);

          Bytes longer(answer.vals.size() + 3, 'x');
          pairs.lens.clear();
          worker.Wait(worker.ZPull(pairs.keys, &longer, lens, size));
          EXPECT_SAME(longer, Concatenated({answer.vals, Bytes(3, 'x')}));
          EXPECT_SAME(pairs.lens, answer.lens);

          std::vector<char> grown;
          worker.Wait(worker.Pull({pairs.keys.begin(), pairs.keys.end()}, &grown, nullptr, size));
          EXPECT_SAME(grown, answer.vals);
        }
      });
}

CASE(the_servers_groups_of_keys_may_come_in_any_order) {
  Store store;
  const auto store_own_keys = [&](const Meta& meta, const Pairs& request, Server* server) {
    for (const ps::Key key : request.keys) EXPECT_EQ(std::min<ps::Key>(key / KeyOf(1), 2), ps::MyRank());
    store(meta, request, server);
  };
  RunNode(store_own_keys, [](Worker& worker) {
    const Keys keys{KeyOf(2, 7), ps::kMaxKey, KeyOf(0), KeyOf(1, 1), KeyOf(1)};
    ExpectRoundTrips(worker, keys);
    for (const int size : kSizes) {
      Bytes vals = Pattern(size * keys.size(), size), middle(size);
      worker.Wait(worker.ZPushPull(keys, vals, &vals));
      EXPECT_SAME(vals, Pattern(size * keys.size(), size));
      worker.Wait(worker.ZPull({KeyOf(0)}, &middle));
      EXPECT_SAME(middle, vals.segment(2 * size, 3 * size));
    }
  });
}

CASE(keys_may_repeat_and_lens_be_zero) {
  ExpectSharesToArrive([](int rank, int size) {
    return PairsOf({KeyOf(rank, 4), KeyOf(rank, 4), KeyOf(rank, 5)}, Pattern(size, rank), {0, size, 0});
  });
}

CASE(a_push_may_have_null_values) {
  ExpectSharesToArrive([](int rank, int size) {
    return PairsOf({KeyOf(rank)}, Bytes(nullptr, 0, false), size == kSmall ? Lens() : Lens{0});
  });
}

CASE(a_request_of_very_many_keys_is_one_call_on_each_server) {
  ExpectSharesToArrive([](int rank, int size) {
    Keys keys(size / 8);
    ps::Key next = KeyOf(rank);
    for (ps::Key& key : keys) key = next++;
    return PairsOf(keys, Pattern(2 * keys.size(), rank), Lens(keys.size(), 2));
  });
}

// Server 0 is slow, so that the replies tend to arrive in the wrong order.
CASE(replies_are_joined_by_bytes_when_lens_count_elements) {
  const auto bytes_of = [](int rank, int size) { return Pattern(size + 4 * rank, rank); };
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        if (ps::MyRank() == 0) Linger();
        const Bytes vals = bytes_of(ps::MyRank(), meta.cmd);
        server->Response(meta, PairsOf(request.keys, vals, {vals.size() / sizeof(float)}));
      },
      [&](Worker& worker) {
        for (const int size : kSizes) {
          Bytes vals(3 * size + 12);
          Lens lens;
          worker.Wait(worker.ZPull(KeyOnEachServer(), &vals, &lens, size));
          EXPECT_SAME(vals, Concatenated({bytes_of(0, size), bytes_of(1, size), bytes_of(2, size)}));
          EXPECT_SAME(lens, Ints{size / 4, size / 4 + 1, size / 4 + 2});
        }
      });
}

CASE(a_reply_may_have_keys_and_lens_but_no_values) {
  RunNode(
      [](const Meta& meta, const Pairs& request, Server* server) {
        const int size = ps::MyRank() == 0 ? 0 : meta.cmd;
        server->Response(meta, PairsOf(request.keys, Pattern(size, 1), {size}));
      },
      [](Worker& worker) {
        for (const int size : {0, kSmall, kLarge}) {
          Bytes vals = OutputFor(size);
          Lens lens{7, 7};
          worker.Wait(worker.ZPull(KeyOnEachServer(), &vals, &lens, size));
          EXPECT_SAME(vals, Pattern(size, 1));
          EXPECT_SAME(lens, Ints{0, size});
        }
      });
}

CASE(cmd_head_and_body_are_opaque) {
  const Ints numbers{0, -1, 32767, INT_MAX, INT_MIN};
  const auto body_of = [](size_t index) {
    const Bytes bytes = Pattern(index == 0 ? 0 : kSizes[index % 3], index);
    return std::string(bytes.begin(), bytes.end()) + std::string(index, '\0');
  };
  size_t next = 0;
  if (Role() != ps::Node::SERVER) {
    return RunNode(nullptr, [&](Worker& worker) {
      ps::SimpleData reply{};
      worker.set_response_handle([&](const ps::SimpleData& received, ps::SimpleApp*) { reply = received; });
      for (; next < numbers.size(); ++next) {
        worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1), {}, numbers[next]));
        worker.Wait(worker.Request(numbers[next], body_of(next), ps::kServerGroup));
        EXPECT_EQ(reply.head, numbers[next]);
        EXPECT_SAME(reply.body, body_of(next + 1));
      }
    });
  }
  Server server(0);
  server.set_request_handle([&](const Meta& meta, const Pairs&, Server*) {
    EXPECT_EQ(meta.cmd, numbers.at(next));
    server.Response(meta);
  });
  SetCommandHandle(server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
    EXPECT_EQ(command.head, numbers.at(next));
    EXPECT_SAME(command.body, body_of(next));
    app->Response(command, body_of(++next));
  });
  Join();
  ps::Finalize(0);
  EXPECT_EQ(next, numbers.size());
}

CASE(a_typical_byteps_partition_goes_there_and_back) {
  RunNode(Store(), [](Worker& worker) {
    constexpr int kPartition = 4'096'000;
    Bytes vals(kPartition);
    Lens lens{0};
    worker.Wait(worker.ZPush({KeyOf(0)}, Pattern(kPartition, 1), {kPartition}));
    worker.Wait(worker.ZPull({KeyOf(0)}, &vals, &lens));
    EXPECT_SAME(vals, Pattern(kPartition, 1));
    EXPECT_SAME(lens, Ints{kPartition});
  });
}

// Only some pages are written, which spares the worker the memory for the rest.
CASE(one_value_may_have_int_max_bytes) {
  constexpr size_t kStride = INT_MAX / 100;
  const auto for_each_mark = [](const Bytes& vals, const std::function<void(Bytes, const Bytes&)>& visit) {
    for (size_t index = 0; index <= 100; ++index) {
      const size_t end = index == 100 ? vals.size() : index * kStride + kSmall;
      visit(vals.segment(end - kSmall, end), Pattern(kSmall, index));
    }
  };
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT_EQ(request.vals.size(), INT_MAX);
        EXPECT_SAME(request.lens, Ints{INT_MAX});
        for_each_mark(request.vals, [](const Bytes& place, const Bytes& mark) { EXPECT_SAME(place, mark); });
        server->Response(meta);
      },
      [&](Worker& worker) {
        const Bytes vals = Pages(INT_MAX);
        for_each_mark(vals, [](Bytes place, const Bytes& mark) { place.CopyFrom(mark); });
        worker.Wait(worker.ZPush({KeyOf(0)}, vals, {INT_MAX}));
      });
}

}  // namespace
}  // namespace conformance

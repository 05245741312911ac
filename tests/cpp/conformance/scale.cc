// Parts for large jobs, large requests and many of them. The tests in scale.rs choose the sizes.
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdlib>

#include "job.h"

namespace conformance {
namespace {

uint64_t NumberSetAs(const char* name) {
  const char* text = std::getenv(name);
  EXPECT(text != nullptr);
  return std::stoull(text);
}

/// A handle that adds pushed words to those that it has under the request's first key.
class Sums {
 public:
  void operator()(const Meta& meta, const Pairs& request, Server* server) {
    Bytes& sums = sums_[request.keys[0]];
    if (!meta.push) return server->Response(meta, PairsOf(request.keys, sums));
    if (sums.empty()) sums.resize(request.vals.size());
    const ps::SArray<uint32_t> into(sums);
    const ps::SArray<uint32_t> words(request.vals);
    std::transform(words.begin(), words.end(), into.begin(), into.data(), std::plus<>());
    server->Response(meta);
  }

 private:
  std::map<ps::Key, Bytes> sums_;
};

/// Each word differs from the others, so a sum that is in the wrong place shows.
Bytes MultiplesOf(uint32_t factor, size_t bytes) {
  ps::SArray<uint32_t> words(bytes / sizeof(uint32_t));
  uint32_t next = 0;
  for (uint32_t& word : words) word = next += factor;
  return Bytes(words);
}

// With `on_cue`, workers pause before and after, so that the test can look at the nodes.
CASE(sums_what_every_worker_pushes) {
  RunNode(Sums(), [](Worker& worker) {
    if (Variant() == "on_cue") AwaitCue();
    const uint32_t workers = ps::NumWorkers();
    for (const size_t size : {64, 64 << 10}) {
      const Keys keys = KeyOnEachServer(size);
      worker.Wait(worker.ZPush(keys, MultiplesOf(ps::MyRank() + 1, size * keys.size())));
      Barrier(ps::kWorkerGroup);
      Bytes sums(size * keys.size());
      worker.Wait(worker.ZPull(keys, &sums));
      EXPECT_SAME(sums, MultiplesOf(workers * (workers + 1) / 2, sums.size()));
    }
    Say("summed");
    if (Variant() == "on_cue") AwaitCue();
  });
}

// Pushes REQUESTS requests at once, each of KEYS keys with BYTES bytes, and then pulls them at once.
CASE(times_rounds_of_requests) {
  const size_t requests = NumberSetAs("REQUESTS");
  const size_t keys = NumberSetAs("KEYS");
  const size_t bytes = keys * NumberSetAs("BYTES");
  const int step = Variant() == "with_rising_priorities" ? 1 : 0;
  RunNode(
      [kept = Bytes()](const Meta& meta, const Pairs& request, Server* server) mutable {
        if (meta.push) kept = request.vals;
        server->Response(meta, meta.push ? Pairs() : PairsOf(request.keys, kept));
      },
      [&](Worker& worker) {
        Keys all(keys);
        ps::Key next = KeyOf(0);
        for (ps::Key& key : all) key = next++;
        const Bytes pushed = Pattern(bytes, 1);
        std::vector<Bytes> pulled(requests);
        for (Bytes& output : pulled) output.resize(bytes);
        Ints timestamps(requests);
        const auto in_flight = [&](const std::function<int(size_t, int)>& send) {
          for (size_t index = 0; index < requests; ++index) {
            timestamps[index] = send(index, step * static_cast<int>(index));
          }
          WaitForAll(worker, timestamps);
        };
        auto best = std::chrono::nanoseconds::max();
        for (int round = 0; round < 5; ++round) {
          const auto start = std::chrono::steady_clock::now();
          in_flight(
              [&](size_t, int priority) { return worker.ZPush(all, pushed, {}, 0, nullptr, priority); });
          in_flight([&](size_t index, int priority) {
            return worker.ZPull(all, &pulled[index], nullptr, 0, nullptr, priority);
          });
          best = std::min(best, std::chrono::steady_clock::now() - start);
        }
        for (const Bytes& output : pulled) EXPECT_SAME(output, pushed);
        Say("the best round took ns " + std::to_string(best.count()));
        AwaitCue();
      });
}

CASE(a_message_above_4_gib_goes_there_and_back) {
  constexpr size_t kBytes = (size_t{4} << 30) + (1 << 20) + 8;
  const auto expect_whole = [&](const Bytes& vals) {
    EXPECT_EQ(vals.size(), kBytes);
    uint64_t place = 0;
    for (const uint64_t word : ps::SArray<uint64_t>(vals)) {
      if (word != ++place) EXPECT_EQ(word, place);
    }
  };
  RunNode(
      [&, kept = Bytes()](const Meta& meta, const Pairs& request, Server* server) mutable {
        if (!meta.push) return server->Response(meta, PairsOf(request.keys, kept));
        expect_whole(kept = request.vals);
        server->Response(meta);
      },
      [&](Worker& worker) {
        Bytes vals = Pages(kBytes);
        uint64_t place = 0;
        for (uint64_t& word : ps::SArray<uint64_t>(vals)) word = ++place;
        Say("filled");
        worker.Wait(worker.ZPush({KeyOf(0)}, vals));
        Say("pushed");
        std::memset(vals.data(), 0, kBytes);
        worker.Wait(worker.ZPull({KeyOf(0)}, &vals));
        expect_whole(vals);
      });
}

// The pages are never touched, so they take no memory.
CASE(pushes_untouched_pages) {
  RunNode(nullptr, [](Worker& worker) {
    const Bytes vals = Pages(NumberSetAs("BYTES"));
    AwaitCue();
    SayFailureOf("Wait", [&] { worker.Wait(worker.ZPush({KeyOf(0)}, vals)); });
  });
}

/// This worker's TCP connection to its only server.
int SocketToServer() {
  for (int descriptor = 0; descriptor < 64; ++descriptor) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        peer.sin_family == AF_INET && ntohs(peer.sin_port) != NumberSetAs("DMLC_PS_ROOT_PORT")) {
      return descriptor;
    }
  }
  return -1;
}

// Writes the frame of a push of BYTES bytes behind the library's back, and none of those bytes.
CASE(announces_values_that_never_come) {
  RunNode(nullptr, [](Worker&) {
    // As src/wire/frame/ has it: the tag of a message, the flags of a request and a push, and the size of
    // its values.
    unsigned char frame[85] = {2};
    frame[25] = frame[26] = 1;
    const uint64_t bytes = NumberSetAs("BYTES");
    std::memcpy(frame + 57, &bytes, sizeof bytes);
    AwaitCue();
    EXPECT_EQ(write(SocketToServer(), frame, sizeof frame), sizeof frame);
    SayFailureOf("Barrier", [] { Barrier(ps::kWorkerGroup + ps::kServerGroup); });
  });
}

}  // namespace
}  // namespace conformance

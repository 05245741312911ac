// Parts for the nodes of a job whose network misbehaves.
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <utility>

#include "job.h"

namespace conformance {
namespace {

// Not a node. A tap has a carrier only while a process has it open. The variant is its name.
CASE(holds_a_tap_until_the_cue) {
  ifreq request{};
  request.ifr_flags = IFF_TAP;
  std::snprintf(request.ifr_name, sizeof request.ifr_name, "%s", Variant().c_str());
  const bool is_open = ioctl(open("/dev/net/tun", O_RDWR), TUNSETIFF, &request) == 0;
  Say(std::string("tap: ") + (is_open ? "open" : "/dev/net/tun cannot be used"));
  AwaitCue();
}

// A stream of numbered messages, in which one that is lost, late, repeated or damaged ends the process.

constexpr int kLastMessage = 1;
constexpr uint64_t kInFlight = 48;

/// A copy of its own, so that a read after its release finds other bytes.
Bytes ContentOf(int worker, uint64_t number, bool is_reply) {
  constexpr int kOffsets = 4099;
  static const Bytes kSource = Pattern(kLarge + 2 * kOffsets, 0);
  const uint64_t mixed = ((number * 64 + worker) * 2 + is_reply) * 0x9E37'79B9'7F4A'7C15 >> 32;
  const int least = mixed % 16 == 0 ? kLarge : mixed % 16 < 5 ? kMedium : 1;
  const size_t size = least + mixed / 16 % 1000;
  char* bytes = new char[size];
  std::memcpy(bytes, kSource.data() + mixed % kOffsets, size);
  Bytes content;
  content.reset(bytes, size, [size](char* released) {
    explicit_bzero(released, size);
    delete[] released;
  });
  return content;
}

/// Says each count once, so that a test can wait for any.
void SayReconnections() {
  static uint64_t said = 0;
  while (said < ps::ext::GetStatistics().reconnections) Say("reconnection " + std::to_string(++said) + ".");
}

class StreamChecker {
 public:
  void operator()(const Meta& meta, const Pairs& request, Server* server) {
    const uint64_t number = next_[meta.sender]++;
    EXPECT_EQ(request.keys[0], KeyOf(ps::MyRank(), number));
    EXPECT_SAME(request.vals, ContentOf(meta.sender, number, false));
    if (Variant() == "with_a_blocked_handler" && number == 0) AwaitCue();
    SayReconnections();
    server->Response(meta, PairsOf(request.keys, ContentOf(meta.sender, number, true)));
    if (meta.cmd == kLastMessage) Say("handled " + std::to_string(number + 1) + " in order");
  }

 private:
  std::map<int, uint64_t> next_;
};

/// A request finishes only once its link has let go of its arrays, which two threads may do in either order.
/// So only the requests that were copied show the order of replies: small ones, in host memory.
class ReplyChecker {
 public:
  void Note(uint64_t number, bool is_copied) {
    EXPECT(answered_.insert(number).second);
    if (is_copied) EXPECT(std::exchange(after_latest_copied_, number + 1) <= number);
  }

 private:
  std::set<uint64_t> answered_;
  uint64_t after_latest_copied_ = 0;
};

void Stream(Worker& worker, const std::function<bool(uint64_t)>& is_last) {
  const int me = MyId();
  std::vector<ReplyChecker> checkers(ps::NumServers());
  std::deque<int> in_flight;
  Counter callbacks;
  uint64_t number = 0;
  for (bool is_over = false; !is_over; ++number) {
    is_over = is_last(number);
    for (int server = 0; server < ps::NumServers(); ++server) {
      const Bytes request = ContentOf(me, number, false);
      const Bytes expected = ContentOf(me, number, true);
      const bool is_copied = !IsGpuMode() && std::max(request.size(), expected.size()) < kMedium;
      const auto reply = std::make_shared<Bytes>(expected.size());
      const auto check = [&checkers, &callbacks, server, number, is_copied, expected, reply] {
        checkers[server].Note(number, is_copied);
        EXPECT_SAME(*reply, expected);
        callbacks.Add();
      };
      const int command = is_over ? kLastMessage : 0;
      in_flight.push_back(
          worker.ZPushPull({KeyOf(server, number)}, request, reply.get(), nullptr, command, check));
    }
    if (number == kInFlight / ps::NumServers() - 1) Say("streaming");
    for (; in_flight.size() > kInFlight; in_flight.pop_front()) worker.Wait(in_flight.front());
    SayReconnections();
  }
  callbacks.Await(static_cast<int>(number) * ps::NumServers());
  Say("handled " + std::to_string(number) + " in order");
}

CASE(streams_until_the_cue) {
  RunNode(StreamChecker(), [](Worker& worker) {
    std::atomic<bool> is_cued{false};
    std::thread listener([&] {
      AwaitCue();
      is_cued = true;
    });
    Stream(worker, [&](uint64_t) { return is_cued.load(); });
    listener.join();
  });
}

CASE(streams_briefly) {
  RunNode(StreamChecker(),
          [](Worker& worker) { Stream(worker, [](uint64_t number) { return number == 3; }); });
}

// Each worker counts the barriers at server 0, so one that is released early sees too low a count.
CASE(passes_many_barriers) {
  constexpr int kBarriers = 150;
  int arrivals = 0;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        arrivals += meta.push;
        server->Response(meta, meta.push ? Pairs() : PairsOf(request.keys, Bytes(arrivals)));
      },
      [](Worker& worker) {
        AwaitCue();
        for (int round = 1; round <= kBarriers; ++round) {
          worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1)));
          Barrier(ps::kWorkerGroup);
          Bytes count;
          worker.Wait(worker.ZPull({KeyOf(0)}, &count));
          EXPECT(static_cast<int>(count.size()) >= round * ps::NumWorkers());
        }
      });
}

}  // namespace
}  // namespace conformance

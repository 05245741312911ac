// Traffic that has to come out exactly right while queue pairs fail under it.
#include <netinet/in.h>
#include <sys/socket.h>

#include <atomic>
#include <numeric>
#include <utility>

#include "rdma.h"

namespace conformance {
namespace {

using Counts = ps::SArray<uint32_t>;

/// Adds up what is pushed, so that a request which is lost or repeated shows.
class Adder {
 public:
  void operator()(const Meta& meta, const ps::KVPairs<uint32_t>& request, ps::KVServer<uint32_t>* server) {
    Counts& sums = sums_[request.keys[0]];
    sums.resize(request.vals.size());
    std::transform(sums.begin(), sums.end(), request.vals.begin(), sums.begin(), std::plus<>());
    ps::KVPairs<uint32_t> reply = request;
    reply.vals.CopyFrom(sums);
    server->Response(meta, reply);
  }

 private:
  std::map<ps::Key, Counts> sums_;
};

/// Has requests of every size under way, some in place and some not, until the cue. Says when its transport
/// changes.
CASE(adds_up_until_the_cue) {
  Join();
  if (!ps::IsWorker()) {
    ps::KVServer<uint32_t> server(0);
    server.set_request_handle(Adder());
    return ps::Finalize(0);
  }
  std::atomic<bool> is_cued{false};
  std::thread listener([&] {
    AwaitCue();
    is_cued = true;
  });
  ps::KVWorker<uint32_t> worker(0, 0);
  const size_t lengths[] = {6, 3000, 20'000, 20'000, 400'000, 400'000};
  std::vector<Counts> pushed, pulled;
  for (const size_t length : lengths) {
    pushed.emplace_back(length);
    pulled.emplace_back(length);
    std::iota(pushed.back().begin(), pushed.back().end(), pushed.size());
    Pin(Bytes(pushed.size() % 2 == 0 ? pushed.back() : pulled.back()));
  }
  std::string state;
  for (uint32_t round = 1; !is_cued; ++round) {
    Ints timestamps;
    for (size_t index = 0; index < pushed.size(); ++index)
      timestamps.push_back(worker.ZPushPull({KeyOf(0, index)}, pushed[index], &pulled[index]));
    for (size_t index = 0; index < pushed.size(); ++index) {
      worker.Wait(timestamps[index]);
      const auto is_sum = [&](uint32_t each, uint32_t sum) { return sum == round * each; };
      EXPECT(std::equal(pushed[index].begin(), pushed[index].end(), pulled[index].begin(), is_sum));
    }
    const ps::ext::LinkInfo link = ps::ext::Links().at(0);
    const std::string now = "by " + link.transport + " after " + std::to_string(link.reconnections);
    if (std::exchange(state, now) != now) Say("the sums are right " + now + " reconnections");
  }
  listener.join();
  ps::Finalize(0);
}

/// Ends the TCP connections to anyone but the scheduler.
void CutLinks() {
  const int root_port = std::stoi(ps::Environment::Get()->find("DMLC_PS_ROOT_PORT"));
  for (int socket = 0; socket < 256; ++socket) {
    // The port lies in the same place for either family.
    sockaddr_in6 peer{};
    socklen_t size = sizeof peer;
    const bool is_connected = getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) == 0;
    if (is_connected && peer.sin6_family != AF_UNIX && ntohs(peer.sin6_port) != root_port)
      shutdown(socket, SHUT_RDWR);
  }
}

/// Each cut comes when the first of several large requests has finished. After the third, TCP stands in.
CASE(cuts_the_connection_beside_its_rails) {
  RunNode(Store(), [](Worker& worker) {
    for (uint64_t cuts = 0; cuts < 4; ++cuts) {
      std::vector<Bytes> pulled;
      Ints timestamps;
      pulled.reserve(4);
      for (int key = 0; key < 4; ++key) {
        pulled.emplace_back(kLarge);
        timestamps.push_back(
            worker.ZPushPull(Keys{KeyOf(0, key)}, Pattern(kLarge, 4 * cuts + key), &pulled[key]));
      }
      worker.Wait(timestamps[0]);
      CutLinks();
      WaitForAll(worker, timestamps);
      for (int key = 0; key < 4; ++key) EXPECT_SAME(pulled[key], Pattern(kLarge, 4 * cuts + key));
      SleepUntil([&] { return ps::ext::Links().at(0).reconnections > cuts; });
    }
  });
}

/// Every worker sends far more than the server has buffers for.
CASE(floods_the_server) {
  const auto answer = [](const Meta& meta, const Pairs& /*request*/, Server* server) {
    server->Response(meta);
  };
  RunNode(answer, [](Worker& worker) {
    const Bytes values = Pattern(kMedium, 1);
    Ints timestamps(100);
    for (int& timestamp : timestamps) timestamp = worker.ZPush(Keys{KeyOf(0)}, values);
    WaitForAll(worker, timestamps);
  });
}

}  // namespace
}  // namespace conformance

// The parts of the API that ps-lite's own examples use, beyond what MXNet and BytePS need.
#include <cmath>

#include "job.h"

namespace conformance {
namespace {

CASE(the_default_handle_sums_vectors) {
  using Floats = std::vector<float>;
  Join();
  if (!ps::IsWorker()) {
    ps::KVServer<float> server(0);
    server.set_request_handle(ps::KVServerDefaultHandle<float>());
    return ps::Finalize(0);
  }
  ps::KVWorker<float> worker(0, 0);
  for (const int count : {4, 100'000}) {
    std::vector<ps::Key> keys(count);
    for (int index = 0; index < count; ++index) keys[index] = ps::kMaxKey / count * index + count;
    const auto times = [count](int factor) {
      Floats vals(count);
      for (int index = 0; index < count; ++index)
        vals[index] = static_cast<float>(index % 1000 * factor + factor);
      return vals;
    };
    // The temporaries are gone before the request has finished.
    const int timestamp = worker.Push(std::vector<ps::Key>(keys), times(1));
    worker.Wait(timestamp);
    Barrier(ps::kWorkerGroup);
    Floats pulled;
    worker.Wait(worker.Pull(keys, &pulled));
    EXPECT_SAME(pulled, times(ps::NumWorkers()));
    Barrier(ps::kWorkerGroup);
    if (ps::MyRank() != 0) continue;
    worker.Wait(worker.PushPull(keys, times(10), &pulled));
    EXPECT_SAME(pulled, times(ps::NumWorkers() + 10));
  }
  ps::Finalize(0);
}

CASE(vectors_carry_lens_and_callbacks) {
  RunNode(Store(), [](Worker& worker) {
    const std::vector<ps::Key> keys{KeyOf(0), KeyOf(0, 1), KeyOf(1)};
    for (const int size : kSizes) {
      const Bytes pattern = Pattern(size + 3, size);
      const std::vector<char> pushed(pattern.begin(), pattern.end());
      std::vector<char> pulled;
      Ints lens;
      int calls = 0;
      worker.Wait(worker.Push(keys, pushed, {1, size, 2}, 0, [&] { ++calls; }));
      worker.Wait(worker.Pull(keys, &pulled, &lens, 0, [&] { ++calls; }));
      EXPECT_SAME(pulled, pushed);
      EXPECT_SAME(lens, Ints{1, size, 2});
      lens = {2, 1, size};
      pulled.clear();
      worker.Wait(worker.PushPull(keys, pushed, &pulled, &lens, 0, [&] { ++calls; }));
      EXPECT_SAME(pulled, pushed);
      EXPECT_SAME(lens, Ints{2, 1, size});
      EXPECT_EQ(calls, 3);
    }
  });
}

/// Gives the first of two keys to the last server, the second to server 0, and nothing to the others.
void SliceBackwards(const Pairs& all, const std::vector<ps::Range>& ranges, Worker::SlicedKVs* sliced) {
  const size_t half = all.vals.size() / 2;
  sliced->resize(ranges.size());
  sliced->back() = {true, PairsOf(all.keys.segment(0, 1), all.vals.segment(0, half))};
  // Made from a pointer, it does not say that it is on a GPU.
  sliced->front() = {true, PairsOf(all.keys.segment(1, 2), Bytes(all.vals.data() + half, half))};
}

CASE(a_custom_slicer_decides_where_keys_go) {
  Store store;
  RunNode(
      [&](const Meta& meta, const Pairs& request, Server* server) {
        EXPECT(ps::MyRank() != 1);
        EXPECT_SAME(request.keys, Keys{ps::MyRank() == 0 ? 20 : 10});
        store(meta, request, server);
      },
      [](Worker& worker) {
        worker.set_slicer(SliceBackwards);
        ExpectRoundTrips(worker, {10, 20});
      });
}

/// Deals the keys out by their remainder, so that those of one server lie apart.
void SliceByRemainder(const Pairs& all, const std::vector<ps::Range>& ranges, Worker::SlicedKVs* sliced) {
  const size_t width = all.vals.size() / all.keys.size();
  sliced->resize(ranges.size());
  for (size_t index = 0; index < all.keys.size(); ++index) {
    auto& [is_sent, share] = sliced->at(all.keys[index] % ranges.size());
    is_sent = true;
    share.keys.push_back(all.keys[index]);
    share.vals.append(all.vals.segment(index * width, (index + 1) * width));
  }
}

CASE(a_custom_slicers_values_come_back_in_the_callers_order) {
  RunNode(Store(), [](Worker& worker) {
    worker.set_slicer(SliceByRemainder);
    ExpectRoundTrips(worker, {1, 2, 3, 4, 5});
    ExpectRoundTrips(worker, {7, 4, 1, 2});
    worker.set_slicer([](const Pairs&, const std::vector<ps::Range>&, Worker::SlicedKVs*) {});
    Bytes stale(1);
    EXPECT_ERROR(kMisuse, "none of a pull's 1 keys", worker.ZPull({1}, &stale));
  });
}

CASE(any_node_can_send_commands_to_any_node_or_group) {
  std::map<int, std::string> replies;
  ps::SimpleApp app(0, 0);
  app.set_request_handle([](const ps::SimpleData& command, ps::SimpleApp* self) {
    EXPECT_EQ(command.head, command.sender);
    self->Response(command, command.body + " to " + std::to_string(MyId()));
  });
  app.set_response_handle([&](const ps::SimpleData& reply, ps::SimpleApp*) {
    EXPECT(replies.emplace(reply.sender, reply.body).second);
  });
  Join();
  const Ints& everyone = ps::Postoffice::Get()->GetNodeIDs(kEveryone);
  Ints targets{ps::kServerGroup, ps::kWorkerGroup, kEveryone};
  targets.insert(targets.begin(), everyone.begin(), everyone.end());
  for (const int target : targets) {
    const std::string body(target == kEveryone ? kLarge : kSmall, static_cast<char>('a' + MyId()));
    replies.clear();
    app.Wait(app.Request(MyId(), body, target));
    const Ints& ids = ps::Postoffice::Get()->GetNodeIDs(target);
    EXPECT_EQ(replies.size(), ids.size());
    for (const int id : ids) EXPECT_SAME(replies[id], body + " to " + std::to_string(id));
  }
  ps::Finalize(0);
}

CASE(a_wait_times_out_and_its_request_goes_on) {
  ps::SimpleApp app(0, 0);
  ps::SimpleData held;
  app.set_request_handle([&held](const ps::SimpleData& command, ps::SimpleApp* self) {
    if (command.head == 0) {
      held = command;
      return;
    }
    self->Response(held);
    ps::ext::Reject(self, command, "enough");
  });
  Join();
  if (ps::IsWorker()) {
    const int first = app.Request(0, "", ps::kServerGroup);
    for (const double seconds : {-1.0, 0.0, 0.05}) EXPECT(!ps::ext::WaitFor(&app, first, seconds));
    EXPECT_ERROR(kMisuse, "not a number", ps::ext::WaitFor(&app, first, std::nan("")));
    const int second = app.Request(1, "", ps::kServerGroup);
    EXPECT(ps::ext::WaitFor(&app, first, HUGE_VAL));
    EXPECT_ERROR(kRejected, "enough", ps::ext::WaitFor(&app, second, 1000));
  }
  ps::Finalize(0);
}

CASE(a_bare_customer_sends_its_own_messages) {
  constexpr int kApp = 3;
  ps::Van& van = *ps::Postoffice::Get()->van();
  std::map<int, Bytes> replies;
  ps::Customer customer(kApp, kApp, [&](const ps::Message& message) {
    EXPECT_EQ(message.meta.recver, MyId());
    EXPECT_EQ(message.data.size(), 2);
    EXPECT(message.meta.data_type[0] == ps::UINT64);
    if (!message.meta.request) {
      replies[message.meta.sender] = message.data[1];
      return;
    }
    EXPECT_EQ(message.meta.body, "a body");
    EXPECT_SAME(message.data[1], Pattern(message.meta.head, 0));
    ps::Message reply = message;
    reply.meta.request = false;
    reply.meta.recver = message.meta.sender;
    reply.data[1] = Twin(Pattern(message.meta.head, MyId()));
    van.Send(reply);
  });
  EXPECT(!van.IsReady());
  Join();
  EXPECT(van.IsReady());
  if (!ps::IsWorker()) return ps::Finalize(0);
  EXPECT_EQ(van.GetType(), getenv("DMLC_ENABLE_RDMA") != nullptr ? "rdma" : getenv("PS_TRANSPORT"));
  for (const int size : kSizes) {
    ps::Message request;
    request.meta.app_id = request.meta.customer_id = kApp;
    request.meta.timestamp = customer.NewRequest(ps::kServerGroup);
    request.meta.request = true;
    request.meta.head = size;
    request.meta.body = "a body";
    request.AddData(Keys{7});
    request.AddData(Twin(Pattern(size, 0)));
    for (const int server : ps::Postoffice::Get()->GetNodeIDs(ps::kServerGroup)) {
      request.meta.recver = server;
      EXPECT(van.Send(request) >= size);
    }
    customer.WaitRequest(request.meta.timestamp);
    EXPECT_EQ(customer.NumResponse(request.meta.timestamp), ps::NumServers());
    for (int rank = 0; rank < ps::NumServers(); ++rank) {
      EXPECT_SAME(replies[ServerId(rank)], Pattern(size, ServerId(rank)));
    }
  }
  ps::Finalize(0);
}

}  // namespace
}  // namespace conformance

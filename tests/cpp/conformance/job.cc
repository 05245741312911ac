#include "job.h"

namespace conformance {

ps::Key KeyOf(int server, ps::Key index) {
  return ps::Postoffice::Get()->GetServerKeyRanges().at(server).begin() + index;
}

Keys KeyOnEachServer(ps::Key index) {
  Keys keys;
  for (int server = 0; server < ps::NumServers(); ++server) keys.push_back(KeyOf(server, index));
  return keys;
}

void SayLinks() {
  std::set<std::string> kinds;
  for (const ps::ext::LinkInfo& link : ps::ext::Links()) {
    kinds.insert(link.transport == "shm" ? "shm " + link.path : link.transport);
    if (link.flows != 1) Say("flows of a link: " + std::to_string(link.flows));
  }
  for (const std::string& kind : kinds) Say("linked by " + kind);
}

pslite_node* StartByTheCApi() {
  pslite_node* node = nullptr;
  EXPECT_EQ(pslite_node_new(PSLITE_ABI_VERSION, &node), PSLITE_OK);
  ps::ext::detail::Check(pslite_node_start(node, nullptr, nullptr));
  return node;
}

void PushByTheCApiAndExit(pslite_node* node, const Bytes& vals) {
  const Keys keys = {1};
  pslite_customer* worker = nullptr;
  EXPECT_EQ(pslite_customer_new(node, 0, 0, false, &worker), PSLITE_OK);
  pslite_request push{};
  push.push = true;
  push.value_bytes = 1;
  push.pairs = ps::ext::detail::PairsOf(keys, vals, Lens());
  EXPECT_EQ(pslite_submit(worker, &push, nullptr), PSLITE_OK);
  std::exit(0);
}

void Join() {
  ps::StartAsync(0);
  SayLinks();
  Barrier();
  Say("joined");
}

void RunNode(const Server::ReqHandle& handle, const std::function<void(Worker&)>& work) {
  Join();
  if (ps::IsServer()) {
    Server server(0);
    server.set_request_handle(handle);
    ps::Finalize(0);
  } else if (ps::IsWorker()) {
    Worker worker(0, 0);
    work(worker);
    ps::Finalize(0);
  } else {
    ps::Finalize(0);
  }
}

void SetCommandHandle(ps::SimpleApp& app, const ps::SimpleApp::Handle& handle) {
  app.set_request_handle(handle);
}

void ExpectRoundTrips(Worker& worker, const Keys& keys) {
  static std::atomic<int> seed{0};
  for (const int size : kSizes) {
    const Bytes pushed = Pattern(size * keys.size(), 1000 * MyId() + seed++);
    Bytes pulled(pushed.size());
    worker.Wait(worker.ZPush(keys, pushed));
    worker.Wait(worker.ZPull(keys, &pulled));
    EXPECT_SAME(pulled, pushed);
  }
}

void WaitForAll(Worker& worker, const Ints& timestamps) {
  for (const int timestamp : timestamps) worker.Wait(timestamp);
}

void SayFailureOf(const std::string& name, const std::function<void()>& call) {
  const std::string message =
      ExpectError(ps::ext::ErrorKind::kJobFailed, kFailed, call, {__FILE__, __LINE__, name.c_str()});
  Say(name + " threw: " + message);
}

void InThreads(int count, const std::function<void(int)>& run) {
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(run, index);
  for (std::thread& thread : threads) thread.join();
}

void SleepUntil(const std::function<bool()>& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

void Store::operator()(const Meta& meta, const Pairs& request, Server* server) {
  Pairs reply;
  size_t offset = 0;
  for (size_t index = 0; index < request.keys.size(); ++index) {
    const ps::Key key = request.keys.data()[index];
    if (meta.push) {
      const size_t len =
          request.lens.empty() ? request.vals.size() / request.keys.size() : request.lens.data()[index];
      values_[key] = request.vals.segment(offset, offset + len);
      offset += len;
    }
    if (meta.pull) {
      reply.keys.push_back(key);
      reply.vals.append(values_.at(key));
      reply.lens.push_back(static_cast<int>(values_.at(key).size()));
    }
  }
  server->Response(meta, reply);
}

}  // namespace conformance

// The calls of MXNet and BytePS, as each dialect of ps-lite spells them. They are compiled and linked, not
// run: the conformance suite tests what they do. No standard header is included, since those programs leave
// out many.
#include <ps/ps.h>

using namespace ps;

// BytePS declares these beside `using namespace ps`, so a use is ambiguous if we declare one too.
struct PSKV {};
enum class RequestType { kDefault };
int DivUp(int a, int b) { return (a + b - 1) / b; }
int RoundUp(int a, int b) { return DivUp(a, b) * b; }
Key DecodeKey(Key key) { return key - Postoffice::Get()->GetServerKeyRanges()[MyRank()].begin(); }
Key EncodeKey(Key key) { return key + Postoffice::Get()->GetServerKeyRanges()[MyRank()].begin(); }
bool UseOwnNames(PSKV /*kv*/, RequestType type) {
  return type == RequestType::kDefault && (&DecodeKey != &EncodeKey) && (&DivUp != &RoundUp);
}

// The same for an enumerator, which BytePS has in its own namespace.
namespace byteps {
enum Operation { SUM_RECV, TERMINATE };
}  // namespace byteps
using namespace byteps;
Operation LastOperation() { return TERMINATE; }

const int* NodeEmptyElsewhere() { return &Node::kEmpty; }
Environment* EnvironmentElsewhere() { return Environment::Get(); }

class MxnetServer {
 public:
  MxnetServer() : server_(new KVServer<char>(0)) {
    using namespace std::placeholders;
    static_cast<SimpleApp*>(server_.get())
        ->set_request_handle(std::bind(&MxnetServer::Command, this, _1, _2));
    server_->set_request_handle(std::bind(&MxnetServer::Data, this, _1, _2, _3));
  }

 private:
  void Command(const SimpleData& received, SimpleApp* app) {
    last_command_ = received;
    LOG(INFO) << received.head << received.body << received.sender << received.timestamp
              << received.customer_id;
    app->Response(received);
    app->Response(last_command_, "body");
  }

  void Data(const KVMeta& meta, const KVPairs<char>& request, KVServer<char>* server) {
    waiting_.push_back(meta);
    if (meta.push && !meta.pull && meta.cmd != meta.sender) return server->Response(meta);
    KVPairs<char> response;
    response.keys = request.keys;
    response.lens = {request.vals.size()};
    response.vals.CopyFrom(static_cast<const char*>(request.vals.data()), request.vals.size());
    response.priority = request.priority;
    server->Response(waiting_.back(), response);
  }

  std::unique_ptr<KVServer<char>> server_;
  std::vector<KVMeta> waiting_;
  SimpleData last_command_;
};

void Mxnet(const std::unordered_map<std::string, std::string>& settings, SArray<char>* vals) {
  Environment::Init(settings);
  const MxnetServer server;
  KVWorker<char> worker(0, 0);
  const int customer = worker.get_customer()->customer_id();
  StartAsync(customer, "mxnet");
  if (!Postoffice::Get()->is_recovery())
    Postoffice::Get()->Barrier(customer, kWorkerGroup + kServerGroup + kScheduler);

  const std::vector<int> dead = Postoffice::Get()->GetDeadNodes(60);
  const auto& watched = Postoffice::Get()->GetNodeIDs(kServerGroup);
  CHECK_LE(dead.size() + Postoffice::Get()->GetDeadNodes().size(), watched.size() + NumWorkers());

  const SArray<Key> keys = {kMaxKey - 1};
  SArray<int> lens(1, 4);
  auto done = [vals]() { delete vals; };
  worker.Wait(worker.ZPush(
      keys, *vals, lens, 1, [] {}, -1));
  worker.Wait(worker.ZPushPull(keys, *vals, vals, &lens, 1, nullptr, -1));
  CHECK_NOTNULL(&worker)->ZPull(keys, vals, &lens, 1, done, -1);
  worker.Wait(worker.Request(1, "optimizer", kServerGroup));

  const std::atomic<bool> barrier(true);
  Finalize(customer, barrier);
}

void BytePsHandler(const KVMeta& meta, const KVPairs<char>& request, KVServer<char>* server) {
  LOG(INFO) << meta.key << meta.addr << meta.val_len << meta.option << request.keys
            << request.vals.DebugString();
  server->Response(meta, {});
}

void BytePsRelease(char* tensor, int length) {
  KVServer<char> server(0);
  server.set_request_handle(BytePsHandler);
  StartAsync(0, "byteps\0");
  KVWorker<char> worker(0, 0);
  SArray<char> vals(tensor, length, false);
  const SArray<Key> keys(1, 0);
  const KVWorker<char>::Callback done = [] {};
  worker.ZPush(keys, vals, {length}, 0, done);
  worker.ZPush(keys, vals, {}, 0, {});
  worker.Wait(worker.ZPush(keys, vals));
  worker.Wait(worker.ZPull(keys, &vals));
  Finalize(0, false);
  Finalize(0);
}

void BytePsMaster() {
  const std::string name = GetEnv("DMLC_ROLE", "server");
  const Node::Role role = GetRole(name);
  StartPS(0, role, -1, true, "byteps\0");
  StartPS(0, Node::JOINT, 0, false);
  KVServer<char> server(0, role == Node::SCHEDULER, 0);
  server.set_request_handle(&BytePsHandler);
  const KVWorker<char> worker(0, 0, 0);
  const SimpleApp app(1, 0, Postoffice::Get());
  Postoffice::GetWorker()->Barrier(0, kWorkerGroup);
  CHECK(Postoffice::GetServer() != nullptr || Postoffice::GetScheduler() != nullptr);
  Finalize(0, role, true);
  Finalize(0, role);
}

// What other programs use, ps-lite's own tests among them.
void OtherPrograms() {
  Start(0);
  PS_VLOG(1) << NumServers() << IsWorker() << IsServer() << IsScheduler();
  LL << "started";
  auto* server = new KVServer<float>(0);
  server->set_request_handle(KVServerDefaultHandle<float>());
  RegisterExitCallback([server] { delete server; });

  KVWorker<float> worker(0, 0);
  worker.set_slicer(
      [](const KVPairs<float>& all, const std::vector<Range>& ranges, KVWorker<float>::SlicedKVs* sliced) {
        sliced->assign(ranges.size(), {true, all});
      });
  const std::vector<Key> keys(1);
  std::vector<float> vals(1);
  std::vector<int> lens;
  worker.Wait(worker.Push(keys, vals));
  worker.Wait(worker.Pull(keys, &vals, &lens, 0, [] {}));
  worker.Wait(worker.PushPull(keys, vals, &vals));

  SimpleApp app(1, 0);
  app.set_response_handle([](const SimpleData& /*reply*/, SimpleApp* /*app*/) {});

  Van* van = Postoffice::Get()->van();
  Message message;
  message.meta.sender = van->my_node().id;
  message.meta.timestamp = van->GetTimestamp();
  if (van->IsReady()) LOG(INFO) << van->GetType() << van->Send(message);
}

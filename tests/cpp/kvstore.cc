// A node of any role that keeps to the conventions of MXNet's dist_sync kvstore, for jobs with stock MXNet.
// It takes the same orders on standard input, and prints the same, as tests/mixed/worker.py.
#include <cstring>
#include <future>
#include <iostream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "ps/ps.h"

namespace {

// The heads of MXNet's commands.
enum Head { kSetOptimizer = 0, kStop = 2, kSynchronize = 3 };
// A pickle of MXNet's optimizer `Test`, which adds each sum of gradients to the weights.
constexpr const char* kAddingOptimizer = "cmxnet.optimizer.optimizer\nTest\n(tR.";
// By key. MXNet splits a tensor of a million elements over all servers, and sends a smaller one to one.
constexpr int kLengths[] = {1, 1000, 1000001};
constexpr int kSplitFrom = 1000000;
constexpr int kEveryone = ps::kScheduler + ps::kServerGroup + ps::kWorkerGroup;

// In one piece, since a handler may speak at the same time as the main thread.
template <typename... Words>
void Say(const Words&... words) {
  std::ostringstream line;
  (line << ... << words) << '\n';
  std::cout << line.str() << std::flush;
}

ps::SArray<char> BytesOf(const std::vector<float>& values) {
  ps::SArray<char> bytes;
  bytes.CopyFrom(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
  return bytes;
}

class Server {
 public:
  Server() {
    static_cast<ps::SimpleApp&>(app_).set_request_handle(
        [this](const ps::SimpleData& command, ps::SimpleApp* app) { Obey(command, app); });
    app_.set_request_handle([this](const ps::KVMeta& meta, const ps::KVPairs<char>& data,
                                   ps::KVServer<char>*) { Serve(meta, data); });
  }

  void AwaitStop() { stop_.get_future().wait(); }

 private:
  struct Tensor {
    std::vector<float> weights;
    std::vector<ps::KVMeta> pushes;
    std::vector<float> sum;
  };

  void Obey(const ps::SimpleData& command, ps::SimpleApp* app) {
    Say("command ", command.head);
    is_synchronous_ |= command.head == kSynchronize;
    has_optimizer_ |= command.head == kSetOptimizer && command.body.find("\nTest\n") != std::string::npos;
    // As in MXNet, the reply races with `Finalize`.
    if (command.head == kStop) stop_.set_value();
    app->Response(command);
  }

  void Serve(const ps::KVMeta& meta, const ps::KVPairs<char>& data) {
    CHECK(is_synchronous_ && has_optimizer_ && data.keys.size() == 1 && meta.cmd == 0);
    const ps::Key key = data.keys[0];
    const ps::Range own = ps::Postoffice::Get()->GetServerKeyRanges()[ps::MyRank()];
    CHECK(key >= own.begin() && key < own.end());
    Tensor& tensor = tensors_[key];
    if (!meta.push) return Answer(meta, key);

    CHECK(data.lens.size() == 1 && data.vals.size() == static_cast<size_t>(data.lens[0]));
    const auto* values = reinterpret_cast<const float*>(data.vals.data());
    const size_t length = data.vals.size() / sizeof(float);
    if (tensor.weights.empty()) {
      tensor.sum.assign(values, values + length);
      tensor.weights = tensor.sum;
      return Answer(meta, key);
    }
    CHECK_EQ(length, tensor.sum.size());
    float* sum = tensor.sum.data();
    for (size_t index = 0; index < length; ++index) sum[index] += values[index];
    tensor.pushes.push_back(meta);
    if (tensor.pushes.size() < static_cast<size_t>(ps::NumWorkers())) return;
    tensor.weights = tensor.sum;
    for (const ps::KVMeta& push : tensor.pushes) Answer(push, key);
    tensor.pushes.clear();
  }

  void Answer(const ps::KVMeta& request, ps::Key key) {
    ps::KVPairs<char> reply;
    if (request.pull) {
      reply.keys.push_back(key);
      reply.vals = BytesOf(tensors_[key].weights);
      reply.lens.push_back(static_cast<int>(reply.vals.size()));
    }
    app_.Response(request, reply);
  }

  bool is_synchronous_ = false;
  bool has_optimizer_ = false;
  std::map<ps::Key, Tensor> tensors_;
  std::promise<void> stop_;
  ps::KVServer<char> app_{0};
};

class Worker {
 public:
  void Initialize() {
    if (ps::MyRank() == 0) {
      Command(kSynchronize, "");
      Command(kSetOptimizer, kAddingOptimizer);
    }
    for (int key = 0; key < kKeys; ++key) {
      const Parts parts = PartsOf(key);
      if (ps::MyRank() == 0) app_.Wait(app_.ZPush(parts.keys, Ramp(key, 1, key), parts.lens));
      Barrier();
    }
  }

  // Each worker's gradient is the ramp times its rank plus one, plus the round.
  void Train(int round) {
    const int workers = ps::NumWorkers();
    for (int key = 0; key < kKeys; ++key) {
      Parts parts = PartsOf(key);
      ps::SArray<char> values = Ramp(key, ps::MyRank() + 1, round);
      if (round % 2 == 0) {
        app_.Wait(app_.ZPush(parts.keys, values, parts.lens));
        app_.Wait(app_.ZPull(parts.keys, &values, &parts.lens));
      } else {
        app_.Wait(app_.ZPushPull(parts.keys, values, &values, &parts.lens));
      }
      const ps::SArray<char> expected =
          Ramp(key, 1 + (round + 1) * workers * (workers + 1) / 2, key + workers * round * (round + 1) / 2);
      CHECK(std::memcmp(values.data(), expected.data(), expected.size()) == 0) << "key " << key;
    }
    Say("round ", round, " is right");
  }

  void Barrier() { ps::Postoffice::Get()->Barrier(0, ps::kWorkerGroup); }

  void StopServers() {
    Barrier();
    if (ps::MyRank() == 0) Command(kStop, "");
  }

 private:
  static constexpr int kKeys = std::size(kLengths);

  struct Parts {
    ps::SArray<ps::Key> keys;
    ps::SArray<int> lens;
  };

  static Parts PartsOf(int key) {
    const std::vector<ps::Range>& ranges = ps::Postoffice::Get()->GetServerKeyRanges();
    const int servers = ps::NumServers();
    const int length = kLengths[key];
    // Rounded to the nearest.
    const auto border = [&](int server) { return (2 * length * server + servers) / (2 * servers); };
    Parts parts;
    for (int server = 0; server < servers; ++server) {
      if (length < kSplitFrom && server != key * 9973 % servers) continue;
      const int share = length < kSplitFrom ? length : border(server + 1) - border(server);
      parts.keys.push_back(ranges[server].begin() + key);
      parts.lens.push_back(share * static_cast<int>(sizeof(float)));
    }
    return parts;
  }

  static ps::SArray<char> Ramp(int key, int factor, int offset) {
    std::vector<float> values(kLengths[key]);
    float* value = values.data();
    for (int index = 0; index < kLengths[key]; ++index) value[index] = (index % 1021 + 1) * factor + offset;
    return BytesOf(values);
  }

  void Command(int head, const std::string& body) { app_.Wait(app_.Request(head, body, ps::kServerGroup)); }

  ps::KVWorker<char> app_{0, 0};
};

void Join() {
  ps::StartAsync(0);
  const bool is_recovery = ps::Postoffice::Get()->is_recovery();
  if (!is_recovery) ps::Postoffice::Get()->Barrier(0, kEveryone);
  Say("rank ", ps::MyRank(), is_recovery ? " has recovered" : " has started");
}

void ObeyOrders(Worker* worker) {
  std::string order;
  for (int number = 0; std::cin >> order >> number;) {
    if (order == "train") {
      worker->Train(number);
    } else {
      CHECK_EQ(order, "dead");
      std::string ids;
      for (const int id : ps::Postoffice::Get()->GetDeadNodes(number)) ids += " " + std::to_string(id);
      Say("dead:", ids);
    }
  }
}

}  // namespace

int main() {
  const ps::Node::Role role = ps::GetRole(ps::GetEnv("DMLC_ROLE", ""));
  if (role == ps::Node::SERVER) {
    Server server;
    Join();
    server.AwaitStop();
    ps::Finalize(0);
  } else if (role == ps::Node::WORKER) {
    Worker worker;
    Join();
    if (!ps::Postoffice::Get()->is_recovery()) worker.Initialize();
    ObeyOrders(&worker);
    worker.StopServers();
    ps::Finalize(0);
  } else {
    Join();
    ObeyOrders(nullptr);
    ps::Finalize(0);
  }
}

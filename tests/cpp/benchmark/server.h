// A server: it keeps what is pushed and returns it when pulled. It takes no options.
#ifndef BENCHMARK_SERVER_H_
#define BENCHMARK_SERVER_H_

#include <stdexcept>
#include <string>
#include <unordered_map>

#include "clocks.h"
#include "commands.h"
#include "interrupt.h"
#include "pattern.h"
#include "ps/ps.h"

namespace benchmark {

class Server {
 public:
  Server() : app_(kApp) {
    app_.set_request_handle([this](const ps::KVMeta& meta, const ps::KVPairs<char>& request,
                                   ps::KVServer<char>*) { Serve(meta, request); });
    static_cast<ps::SimpleApp&>(app_).set_request_handle(
        [this](const ps::SimpleData& command, ps::SimpleApp* app) { app->Response(command, Obey(command)); });
  }

 private:
  /// The timed part, so it neither copies nor reads a value.
  void Serve(const ps::KVMeta& meta, const ps::KVPairs<char>& request) {
    if (meta.cmd == kPing) return app_.Response(meta);
    ps::SArray<char>& value = values_[meta.key];
    ps::KVPairs<char> reply;
    if (meta.push) {
      value = request.vals;
    } else {
      reply.keys = request.keys;
      reply.vals = value;
    }
    app_.Response(meta, reply);
  }

  std::string Obey(const ps::SimpleData& command) {
    switch (command.head) {
      case kFill:
      case kCheck:
        return FillOrCheck(command);
      case kRegisterBuffers:
        return RegisterBuffers(command);
      case kReadClocks: {
        const Clocks clocks = Clocks::Read();
        return Pack(clocks.wall, clocks.cpu);
      }
      case kDescribeLink:
        return DescribeLink(command.sender);
      case kAskInterrupted:
        return Interrupt::HasCome() ? "interrupted" : "";
      default:
        throw std::runtime_error("a command is unknown; check that all nodes run the same test_benchmark");
    }
  }

  static ps::Key FirstKey() { return ps::Postoffice::Get()->GetServerKeyRanges()[ps::MyRank()].begin(); }

  std::string RegisterBuffers(const ps::SimpleData& command) {
    ps::Key first = 0;
    ps::Key count = 0;
    size_t bytes = 0;
    Unpack(command.body, &first, &count, &bytes);
    for (ps::Key index = first; index < first + count; ++index) {
      app_.RegisterRecvBuffer(command.sender, ps::SArray<ps::Key>(1, FirstKey() + index),
                              ps::SArray<char>(bytes));
    }
    return "";
  }

  std::string FillOrCheck(const ps::SimpleData& command) {
    ps::Key first = 0;
    ps::Key count = 0;
    size_t bytes = 0;
    uint64_t round = 0;
    Unpack(command.body, &first, &count, &bytes, &round);
    first += FirstKey();
    for (ps::Key key = first; key < first + count; ++key) {
      ps::SArray<char>& value = values_[key];
      if (command.head == kFill) {
        if (value.size() != bytes) {
          ps::ext::UnpinMemory(value.data(), value.size());
          value = ps::SArray<char>(bytes);
          Pin(value);
        }
        Pattern(key, round).Fill(value.data(), bytes);
        continue;
      }
      const std::string fault = Pattern(key, round).Check(value.data(), value.size(), bytes);
      if (fault.empty()) continue;
      return Format("wrong data from worker %d to server %d: %s\n", ps::Postoffice::IDtoRank(command.sender),
                    ps::MyRank(), fault.c_str());
    }
    return "";
  }

  static std::string DescribeLink(int worker) {
    for (const ps::ext::LinkInfo& link : ps::ext::Links()) {
      if (link.peer == worker) return Pack(link.interface, link.rated_mbps);
    }
    return Pack(std::string(), 0);
  }

  /// Needs no lock: an app's two handlers never run at once.
  std::unordered_map<ps::Key, ps::SArray<char>> values_;
  ps::KVServer<char> app_;
};

}  // namespace benchmark

#endif  // BENCHMARK_SERVER_H_

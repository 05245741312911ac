// Commands that arrive before their handler is set.
#include <atomic>
#include <memory>

#include "job.h"

namespace conformance {

// Variant: the server makes its app `before_start` or `after_start`, and sets its handlers at the cue.
CASE(a_command_waits_for_handlers_that_are_set_late) {
  std::unique_ptr<Server> server;
  const auto make_server = [&] {
    if (Role() == ps::Node::SERVER) server = std::make_unique<Server>(0);
  };
  if (Variant() == "before_start") make_server();
  Join();
  if (Variant() == "after_start") make_server();
  std::atomic<bool> has_run{false};
  if (server) {
    AwaitCue();
    server->set_request_handle(Store());
    Linger();
    SetCommandHandle(*server, [&](const ps::SimpleData& command, ps::SimpleApp* app) {
      has_run = true;
      app->Response(command);
    });
  } else if (ps::IsWorker()) {
    Worker worker(0, 0);
    worker.Wait(worker.Request(1, "save", ps::kServerGroup));
  }
  ps::Finalize(0);
  EXPECT(!server || has_run);
}

// The worker never sets a handler. Variant: it is in a `barrier`, in `finalize`, or in a `wait` that needs
// the command.
CASE(a_command_gets_an_empty_reply_once_the_program_has_moved_on) {
  Join();
  if (ps::IsServer()) {
    Server server(0);
    const auto command = [&] { server.Wait(server.Request(7, "", ps::kWorkerGroup)); };
    server.set_request_handle([&](const Meta& meta, const Pairs&, Server* self) {
      command();
      self->Response(meta);
    });
    if (Variant() != "wait") command();
    if (Variant() == "barrier") Barrier(ps::kWorkerGroup + ps::kServerGroup);
    return ps::Finalize(0);
  }
  if (!ps::IsWorker()) return ps::Finalize(0);
  Worker worker(0, 0);
  if (Variant() == "barrier") Barrier(ps::kWorkerGroup + ps::kServerGroup);
  if (Variant() == "wait") worker.Wait(worker.ZPush({KeyOf(0)}, Bytes(1)));
  ps::Finalize(0);
}

}  // namespace conformance

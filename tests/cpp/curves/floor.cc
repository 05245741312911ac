// Usage: floor BYTES memcpy|relay|socket
//
// The work of stream.cc without any library, and without requests or replies.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <thread>
#include <vector>

#include "workload.h"

namespace {

using Floats = std::vector<float>;

void Require(bool holds, const char* call) {
  if (holds) return;
  std::perror(call);
  _exit(1);
}

/// One copy each way and the sum, on two threads that never wait for each other within a round.
void ByMemcpy(const Workload& workload) {
  const Floats pushed(workload.tensors * workload.floats, 1);
  Floats pulled(pushed), store(pushed), landings(2 * workload.floats);
  const auto serve = [&](size_t half) {
    float* landing = &landings[half * workload.floats];
    for (size_t at = half * workload.floats; at < store.size(); at += 2 * workload.floats) {
      std::memcpy(landing, &pushed[at], workload.bytes);
      workload.Add(&store[at], landing);
      std::memcpy(&pulled[at], &store[at], workload.bytes);
    }
  };
  workload.Measure([&] {
    std::thread other(serve, 1);
    serve(0);
    other.join();
  });
}

/// Moves an array to huge pages where the kernel can, as the library does.
void Collapse(const Floats& array) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack.
  const size_t before = reinterpret_cast<uintptr_t>(array.data()) % getpagesize();
  char* const start = reinterpret_cast<char*>(const_cast<float*>(array.data())) - before;
  madvise(start, before + array.size() * sizeof(float), kCollapse);
}

/// The same in the order of a job, and with the copy by the kernel that another process's memory needs. One
/// thread adds, as the handler does. The other copies pushes for it into so many slots, or with none it
/// copies them itself. The pulls are behind all pushes, and so find the store cold.
double RelayGoodput(const Workload& workload, size_t slots) {
  const size_t floats = workload.floats;
  const Floats pushed(workload.tensors * floats, 1);
  Floats pulled(pushed), store(pushed), landings(std::max<size_t>(slots, 1) * floats);
  Collapse(pushed), Collapse(pulled), Collapse(store), Collapse(landings);
  const pid_t self = getpid();
  const auto copy = [&](float* into, const float* from) {
    const iovec local{into, workload.bytes}, remote{const_cast<float*>(from), workload.bytes};
    Require(process_vm_readv(self, &local, 1, &remote, 1, 0) > 0, "process_vm_readv");
  };
  const auto landing = [&](size_t tensor) { return &landings[tensor * floats % landings.size()]; };
  alignas(128) std::atomic<size_t> copied{0};
  alignas(128) std::atomic<size_t> added{0};
  const auto pull = [&](size_t half) {
    while (added < workload.tensors) std::this_thread::yield();
    for (size_t at = half * floats; at < store.size(); at += 2 * floats) copy(&pulled[at], &store[at]);
  };
  return Goodput(workload.tensors * workload.bytes, [&] {
    copied = added = 0;
    std::thread copier([&] {
      for (size_t next = 0; slots > 0 && next < workload.tensors; copied = ++next) {
        while (next >= added + slots) std::this_thread::yield();
        copy(landing(next), &pushed[next * floats]);
      }
      pull(1);
    });
    for (size_t next = 0; next < workload.tensors; added = ++next) {
      if (slots == 0) copy(landing(next), &pushed[next * floats]);
      while (slots > 0 && copied <= next) std::this_thread::yield();
      workload.Add(&store[next * floats], landing(next));
    }
    pull(0);
    copier.join();
  });
}

/// A few slots are best between cores that share a cache. Between others, it is none or one for each tensor.
void ByRelay(const Workload& workload) {
  const size_t few = std::max<size_t>(2, (2 << 20) / workload.bytes);
  PrintGoodput(std::max(
      {RelayGoodput(workload, 0), RelayGoodput(workload, few), RelayGoodput(workload, workload.tensors)}));
}

/// One blocking TCP connection, with a call for each tensor on the server's side.
void BySocket(const Workload& workload) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0), near = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  Require(bind(listener, generic, size) == 0 && listen(listener, 1) == 0, "listen");
  Require(getsockname(listener, generic, &size) == 0 && connect(near, generic, size) == 0, "connect");
  const int far = accept(listener, nullptr, nullptr);
  for (const int end : {near, far}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);

  const Floats pushed(workload.tensors * workload.floats, 1);
  Floats pulled(pushed), store(pushed), landing(workload.floats);
  const auto total = static_cast<ssize_t>(workload.tensors * workload.bytes);
  const auto each = static_cast<ssize_t>(workload.bytes);
  std::thread server([&] {
    for (size_t at = 0; recv(far, landing.data(), each, MSG_WAITALL) == each;
         at = (at + workload.floats) % store.size()) {
      workload.Add(&store[at], landing.data());
      Require(send(far, &store[at], each, 0) == each, "send");
    }
  });
  workload.Measure([&] {
    std::thread sender([&] { Require(send(near, pushed.data(), total, 0) == total, "send"); });
    Require(recv(near, pulled.data(), total, MSG_WAITALL) == total, "recv");
    sender.join();
  });
  close(near);
  server.join();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Workload&)> floors{
      {"memcpy", ByMemcpy}, {"relay", ByRelay}, {"socket", BySocket}};
  if (argc != 3 || floors.count(argv[2]) == 0)
    return std::fputs("usage: floor BYTES memcpy|relay|socket\n", stderr), 2;
  floors.at(argv[2])(Workload(argv[1]));
}

// For the benchmark's tests, and no part of the tool. Preloaded, it inverts one byte of all that the process
// receives from sockets: the one at position `DAMAGED_BYTE`.
#include <dlfcn.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace {

std::atomic<size_t> received{0};

size_t DamagedPosition() {
  static const char* const text = std::getenv("DAMAGED_BYTE");
  return text != nullptr ? std::strtoull(text, nullptr, 10) : 0;
}

void Pass(void* data, size_t size) {
  const size_t start = received.fetch_add(size);
  const size_t position = DamagedPosition();
  if (position >= start && position < start + size)
    static_cast<unsigned char*>(data)[position - start] ^= 0xff;
}

template <typename Function>
Function* Original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" ssize_t recv(int fd, void* buf, size_t n, int flags) {
  static auto* const original = Original<decltype(recv)>("recv");
  const ssize_t result = original(fd, buf, n, flags);
  if (result > 0) Pass(buf, result);
  return result;
}

extern "C" ssize_t recvmsg(int fd, msghdr* message, int flags) {
  static auto* const original = Original<decltype(recvmsg)>("recvmsg");
  const ssize_t result = original(fd, message, flags);
  size_t left = std::max<ssize_t>(result, 0);
  for (const iovec* part = message->msg_iov; left > 0; ++part) {
    const size_t size = std::min(left, part->iov_len);
    Pass(part->iov_base, size);
    left -= size;
  }
  return result;
}

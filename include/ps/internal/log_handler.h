// Taking the library's log lines, in place of standard error.
#ifndef PS_INTERNAL_LOG_HANDLER_H_
#define PS_INTERNAL_LOG_HANDLER_H_

#include <cstdio>
#include <functional>
#include <utility>

#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {
namespace ext {

/// One line. `ps/c_api.h` describes the fields, and the texts are valid during the handler's call.
using LogRecord = pslite_log_record;
using LogHandler = std::function<void(const LogRecord&)>;

/// Gives the lines of this process's nodes, also of those that start later, to a handler. An empty one gives
/// them back to standard error. Each node calls it on a thread that does nothing else, and it may call the
/// library. A line that it throws over, or that its own call to the node causes, goes to standard error.
inline void SetLogHandler(LogHandler handler) {
  const pslite_runtime* runtime = detail::Runtime::Get().handle();
  if (!handler) return detail::Check(pslite_runtime_on_log(runtime, nullptr, nullptr, nullptr));
  const auto call = [](void* context, const LogRecord* record) noexcept {
#ifdef __cpp_exceptions
    try {
      (*static_cast<LogHandler*>(context))(*record);
    } catch (...) {
      std::fprintf(stderr, "%s\n", record->line);
    }
#else
    (*static_cast<LogHandler*>(context))(*record);
#endif
  };
  const auto release = [](void* context) noexcept { delete static_cast<LogHandler*>(context); };
  detail::Check(pslite_runtime_on_log(runtime, call, new LogHandler(std::move(handler)), release));
}

}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_LOG_HANDLER_H_

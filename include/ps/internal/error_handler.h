// Hearing of a failure, in place of the library's ending the process.
#ifndef PS_INTERNAL_ERROR_HANDLER_H_
#define PS_INTERNAL_ERROR_HANDLER_H_

#include <functional>
#include <utility>

#include "ps/internal/runtime.h"

namespace ps {
inline namespace rs {

/// What `Van::set_err_handle` reports. A peer's silence is a failed job too, so no time-out is ever reported.
enum ErrorCode {
  PS_OK,
  PS_ERR_TIMED_OUT,
  /// A request needs a node that has left.
  PS_ERR_NOT_CONNECTED,
  /// The job has failed.
  PS_ERR_CONNECTION_RESET,
  PS_ERR_OTHER
};

namespace ext {

using ErrorHandler = std::function<void(const Error&)>;

/// Takes over from the library, which then never ends the process. The handler runs on a thread of the
/// library: once for each node of the process if the job fails, and for each other failed request whose
/// callback therefore does not run. It must not wait for the library. An empty one gives the task back.
inline void SetErrorHandler(ErrorHandler handler) {
  if (!handler) return pslite_set_process_error_handler(nullptr, nullptr);
  const auto call = [](void* context, pslite_status status) noexcept {
    detail::RunForLibrary("the error handler",
                          [&] { (*static_cast<ErrorHandler*>(context))(detail::LastError(status)); });
  };
  // Never freed, since a thread may be calling the one that this replaces.
  pslite_set_process_error_handler(call, new ErrorHandler(std::move(handler)));
}

}  // namespace ext

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_ERROR_HANDLER_H_

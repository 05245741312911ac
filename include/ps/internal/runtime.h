// The process's `pslite_runtime`, and what happens to exceptions on the library's threads.
#ifndef PS_INTERNAL_RUNTIME_H_
#define PS_INTERNAL_RUNTIME_H_

#include <stdlib.h>

#include <atomic>
#include <exception>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ps/internal/bridge.h"
#include "ps/internal/layout.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// The layouts that the library has shown of one node's jobs.
struct Layouts {
  /// Null until the latest start has found its job complete.
  std::atomic<const Layout*> current{nullptr};
  /// Only the library's visitor uses this list, and the library makes one such call for a node at a time.
  std::list<Layout> kept;
};

class Runtime {
 public:
  /// Never destroyed, since apps are deleted during static destruction.
  static Runtime& Get() {
    static auto* const instance = new Runtime;
    return *instance;
  }

  const pslite_runtime* handle() const { return handle_; }
  Layouts& layouts(bool is_joint_worker) { return is_joint_worker ? joint_worker_ : main_; }

 private:
  Runtime() : handle_(pslite_runtime_new(PSLITE_ABI_VERSION, FindSetting, KeepLayout, this)) {}

  static const char* FindSetting(void* /*self*/, const char* name) noexcept {
    return Environment::Get()->find(name);
  }

  static void KeepLayout(void* self, bool is_joint_worker, const pslite_layout* layout) noexcept {
    Layouts& layouts = static_cast<Runtime*>(self)->layouts(is_joint_worker);
    if (layout != nullptr) layouts.kept.emplace_back(*layout);
    layouts.current = layout != nullptr ? &layouts.kept.back() : nullptr;
  }

  Layouts main_;
  Layouts joint_worker_;
  const pslite_runtime* const handle_;
};

[[noreturn]] inline void AbortFor(const char* where, const char* what) noexcept {
  const std::string reason = std::string(where) + " threw: " + what;
  if (!pslite_runtime_die(Runtime::Get().handle(), reason.c_str())) pslite_log_last_words(reason.c_str());
  abort();
}

/// Runs the program's code on a thread of the library. As in ps-lite, an exception there aborts the process,
/// but the other nodes are told why first.
template <typename Code>
void RunForLibrary(const char* where, Code&& code) noexcept {
#ifdef __cpp_exceptions
  try {
    std::forward<Code>(code)();
  } catch (const Error& error) {
    if (!pslite_process_is_exiting()) AbortFor(where, error.what());
  } catch (const std::exception& error) {
    AbortFor(where, error.what());
  } catch (...) {
    AbortFor(where, "an object that is no std::exception");
  }
#else
  static_cast<void>(where);
  std::forward<Code>(code)();
#endif
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_RUNTIME_H_

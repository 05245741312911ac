// The process environment, with overrides that the program sets.
#ifndef PS_INTERNAL_ENV_H_
#define PS_INTERNAL_ENV_H_

#include <atomic>
#include <cstdlib>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace ps {
inline namespace rs {

/// Where settings are looked up. Safe from any thread, before `main` and during static destruction.
class Environment {
 public:
  static Environment* Get() {
    // Constant-initialised and without a destructor, so there is no moment at which it does not exist.
    static Environment instance;
    return &instance;
  }

  /// The instance lives for ever, so the pointer owns nothing.
  static std::shared_ptr<Environment> _GetSharedRef() { return {std::shared_ptr<Environment>(), Get()}; }

  /// Makes `envs` win over the process environment, in place of any earlier overrides.
  static Environment* Init(const std::unordered_map<std::string, std::string>& envs) {
    Environment* self = Get();
    auto* fresh = new Overrides{{envs.begin(), envs.end()}, nullptr};
    fresh->replaced = self->overrides_.exchange(fresh);
    return self;
  }

  /// The value of a variable, or null. Never allocates.
  const char* find(const char* name) const {
    if (const Overrides* overrides = overrides_.load()) {
      for (const auto& entry : overrides->entries) {
        if (entry.first == name) return entry.second.c_str();
      }
    }
    return std::getenv(name);
  }

 private:
  struct Overrides {
    std::vector<std::pair<std::string, std::string>> entries;
    // Kept, because callers may still hold what `find` gave them.
    const Overrides* replaced;
  };

  constexpr Environment() = default;

  std::atomic<const Overrides*> overrides_{nullptr};
};

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_ENV_H_

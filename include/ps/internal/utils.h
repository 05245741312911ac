// Typed access to settings, and the logging macros.
#ifndef PS_INTERNAL_UTILS_H_
#define PS_INTERNAL_UTILS_H_

#include <inttypes.h>

#include <cstdlib>
#include <cstring>
#include <type_traits>

// This may be dmlc-core's copy. Its CHECK_EQ and kin print their operands, so the ps headers keep to CHECK.
#include "dmlc/logging.h"
#include "ps/internal/env.h"

#define LL LOG(ERROR)

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

template <typename V>
using IsInteger = std::integral_constant<bool, std::is_integral<V>::value && !std::is_same<V, bool>::value>;

// strtoull wraps a negative number, and the cast wraps it back.
template <typename V>
V FromSetting(const char* text, std::true_type /*integer*/) {
  return static_cast<V>(std::strtoull(text + std::strspn(text, " \t\"'"), nullptr, 10));
}

template <typename V>
V FromSetting(const char* text, std::false_type /*integer*/) {
  return static_cast<V>(text);
}

}  // namespace detail
}  // namespace ext

/// The variable `key`, or `default_val` if it is unset. An integer is read from the leading digits, also
/// within quotes, and is 0 without any. Other types are made from the text's pointer, so a `bool` is true
/// whenever the variable is set, even to "0": BytePS depends on that.
template <typename V>
V GetEnv(const char* key, V default_val) {
  const char* text = Environment::Get()->find(key);
  if (text == nullptr) return default_val;
  return ext::detail::FromSetting<V>(text, ext::detail::IsInteger<V>());
}

inline int GetEnv(const char* key, int default_val) { return GetEnv<int>(key, default_val); }

}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_UTILS_H_

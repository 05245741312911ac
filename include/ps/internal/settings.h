// The few settings that the headers need, as the library reads them.
#ifndef PS_INTERNAL_SETTINGS_H_
#define PS_INTERNAL_SETTINGS_H_

#include <cstdlib>
#include <string>

#include "ps/c_api.h"
#include "ps/internal/utils.h"

namespace ps {
inline namespace rs {
namespace ext {
namespace detail {

/// The plain spelling of a setting's value. It is empty for a bad value, which the node's start reports.
inline std::string Canonical(const char* name, const char* value) {
  char text[32];
  return pslite_setting_canonical(name, value, text, sizeof text) == PSLITE_OK ? text : "";
}

inline std::string Setting(const char* name) { return Canonical(name, GetEnv(name, "")); }

/// 0 if the setting is unset or bad.
inline int NumericSetting(const char* name) {
  return static_cast<int>(std::strtol(Setting(name).c_str(), nullptr, 10));
}

}  // namespace detail
}  // namespace ext
}  // namespace rs
}  // namespace ps

#endif  // PS_INTERNAL_SETTINGS_H_

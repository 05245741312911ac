// A BytePS plugin in small. Its overrides show whether it shares state with another plugin.
// settings.
#include <ps/ps.h>

extern "C" void byteps_set(const char* value) { ps::Environment::Init({{"PLUGIN_SETTING", value}}); }

extern "C" const char* byteps_get() { return ps::Environment::Get()->find("PLUGIN_SETTING"); }

// Loads each plugin as BytePS does, gives each a setting of its own, and prints what each then holds.
#include <dlfcn.h>

#include <cstdio>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  std::vector<void*> plugins;
  for (int i = 1; i < argc; ++i) {
    void* plugin = dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL);
    if (plugin == nullptr) {
      std::fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
    reinterpret_cast<void (*)(const char*)>(dlsym(plugin, "byteps_set"))(std::to_string(i).c_str());
    plugins.push_back(plugin);
  }
  for (void* plugin : plugins) {
    std::puts(reinterpret_cast<const char* (*)()>(dlsym(plugin, "byteps_get"))());
  }
}

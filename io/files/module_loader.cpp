#include "io/files/module_loader.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>

#include "core/base/error.h"

namespace tutti {

void* module_function(const std::string& name, const char* function, int flags) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&module_function), &library);
  const auto path =
      std::filesystem::path(library.dli_fname).replace_filename("libtutti_" + name + ".so");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  void* entry = module != nullptr ? dlsym(module, function) : nullptr;
  if (entry == nullptr)
    throw Error(fmt::format("cannot load the module for {}: {}", name, dlerror()));
  return entry;
}

}  // namespace tutti

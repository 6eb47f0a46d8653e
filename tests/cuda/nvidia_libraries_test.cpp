#include "core/backends/nvidia_libraries.h"

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using testing::HasSubstr;

/// Sets an environment variable while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

TEST(NvidiaLibraries, AreFoundInToolkitsAndWheels) {
  int number = 0;
  for (const auto& [variable, value, place] : std::vector<std::array<const char*, 3>>{
           {"CUDA_HOME", "", "lib64"},
           {"VIRTUAL_ENV", "", "lib/python3.12/site-packages/nvidia/cudnn/lib"},
           {"PATH", "bin/", "lib/python3.11/dist-packages/nvidia/cu13/lib"},
           {"HOME", "", ".local/lib/python3.13/site-packages/nvidia/nccl/lib"}}) {
    const ScratchFolder root;
    const std::string name = "libfake.so." + std::to_string(++number);
    std::filesystem::create_directories(root / place);
    std::filesystem::copy_file(TUTTI_FAKE_DRIVER, root / place / name);
    EXPECT_THAT(failure_of<Error>([&] { load_nvidia_library(name); }),
                HasSubstr(name + " was not found"));
    const Setting setting(variable, root / value);
    void* library = load_nvidia_library(name);
    EXPECT_NE(dlsym(library, "cuInit"), nullptr);
    dlclose(library);
  }
}

TEST(NvidiaLibraries, ADamagedOneIsNamed) {
  const ScratchFolder root;
  root.write("lib64/libfake.so.0", "not a library");
  const Setting setting("CUDA_HOME", root.path());
  EXPECT_THAT(failure_of<Error>([] { load_nvidia_library("libfake.so.0"); }),
              HasSubstr("libfake.so.0 cannot be loaded"));
}

TEST(NvidiaLibraries, AreNeverTakenFromTheWorkingFolder) {
  const Setting setting("CUDA_HOME", ".");
  for (const auto& folder : nvidia_library_folders()) EXPECT_TRUE(folder.is_absolute()) << folder;
}

}  // namespace
}  // namespace tutti

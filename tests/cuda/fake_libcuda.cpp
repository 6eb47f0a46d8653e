// As much of libcuda.so.1 as the probe asks. The environment says how it answers.

#include <cstdlib>

namespace {

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) { return setting("FAKE_STATUS", 0); }

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDriverGetVersion(int* version) {
  *version = setting("FAKE_VERSION", 99000);
  return 0;
}

int cuGetErrorString(int /*status*/, const char** text) {
  *text = "the fake is out of order";
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

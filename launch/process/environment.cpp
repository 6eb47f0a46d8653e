#include "launch/process/environment.h"

#include <fmt/chrono.h>
#include <link.h>

#include <fstream>

#include "core/backends/cpu/simd/threads.h"
#include "dist/collectives.h"
#include "dist/mpi/communicator.h"
#include "launch/process/invocation.h"

namespace tutti {
namespace {

std::string processor_name() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name")) return "cpu" + line.substr(line.find(':'));
  }
  return "cpu";
}

/// A shared library's own file has its version in its name: libdnnl.so.2.6.
int note_library(dl_phdr_info* library, size_t /*size*/, void* versions) {
  constexpr std::string_view kMark = ".so.";
  std::error_code not_a_file;
  const std::string name = std::filesystem::canonical(library->dlpi_name, not_a_file).filename();
  if (const size_t mark = name.find(kMark); mark != std::string::npos) {
    static_cast<std::map<std::string, std::string>*>(versions)->emplace(
        name.substr(0, mark), name.substr(mark + kMark.size()));
  }
  return 0;
}

}  // namespace

Environment survey_environment(Communicator& communicator, const Backend& backend) {
  Environment environment{
      .version = build_name(),
      .started = fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))),
      .hosts = all_gather(communicator, communicator.host_name()),
      .devices =
          all_gather(communicator, backend.is_host() ? processor_name() : backend.description()),
      .threads = thread_count(),
      .libraries = {{"compiler", __VERSION__}, {"MPI", mpi_version()}}};
  dl_iterate_phdr(note_library, &environment.libraries);
  return environment;
}

}  // namespace tutti

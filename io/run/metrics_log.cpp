#include "io/run/metrics_log.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

namespace tutti {
namespace {

namespace fs = std::filesystem;

std::string lines_up_to(int64_t last_step, std::string_view text) {
  std::string kept;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    const std::string_view line = text.substr(0, end + 1);
    text.remove_prefix(line.size());
    const auto record = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    const auto step = record.find("step");
    if (step != record.end() && step->is_number() && *step <= last_step) kept += line;
  }
  return kept;
}

const fs::path& rewound(const fs::path& path, std::optional<int64_t> step) {
  const std::string text = step ? File(path, O_RDONLY | O_CREAT).read(SIZE_MAX) : "";
  write_file_atomically(path, lines_up_to(step.value_or(0), text));
  return path;
}

}  // namespace

MetricsLog::MetricsLog(const fs::path& path, std::optional<int64_t> resumed_step)
    : file_(rewound(path, resumed_step), O_WRONLY | O_APPEND) {}

void MetricsLog::write(int64_t step, const Json& record) const {
  Json line{{"step", step}};
  line.update(record);
  file_.write(to_json_text(line));
}

}  // namespace tutti

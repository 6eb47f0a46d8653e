#include "io/run/metrics_log.h"

#include <fcntl.h>

#include <nlohmann/json.hpp>

namespace tutti {
namespace {

namespace fs = std::filesystem;

/// Steps never fall, so only the end is parsed: in an elastic job, the others wait meanwhile.
std::string lines_up_to(int64_t last_step, std::string_view text) {
  const auto whole_lines = [](std::string_view all) { return all.substr(0, all.rfind('\n') + 1); };
  for (text = whole_lines(text); !text.empty();) {
    const std::string_view before = whole_lines(text.substr(0, text.size() - 1));
    const auto record =
        nlohmann::json::parse(text.substr(before.size()), nullptr, /*allow_exceptions=*/false);
    const auto step = record.find("step");
    if (step != record.end() && step->is_number() && *step <= last_step) break;
    text = before;
  }
  // A host that went down may have left zeros in the place of what it had not yet written.
  std::string kept;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n') + 1);
    text.remove_prefix(line.size());
    if (line.starts_with('{') && line.ends_with("}\n") && line.find('\0') == std::string_view::npos)
      kept += line;
  }
  return kept;
}

/// It is a new file, so that a writer which has been replaced can add nothing to it.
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

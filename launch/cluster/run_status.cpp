#include "launch/cluster/run_status.h"

#include <nlohmann/json.hpp>
#include "core/base/error.h"
#include "launch/config/yaml.h"

namespace tutti {

void RunStatus::write(const RunFolder& folder) const {
  const Json record{{"state", state}, {"step", step}, {"message", message}, {"host", host}};
  try {
    write_file_atomically(folder.status(), to_json_text(record, 2));
  } catch (const IoError&) {
    std::error_code ignored;
    std::filesystem::remove(folder.status(), ignored);
  }
}

std::optional<RunStatus> RunStatus::read(const RunFolder& folder) {
  try {
    const Setting json = parse_yaml(read_file(folder.status(), kMaxYamlBytes), {});
    return RunStatus{json["state"].text(), json["step"].integer(), json["message"].text(),
                     json["host"].text()};
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace tutti

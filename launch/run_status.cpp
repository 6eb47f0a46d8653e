#include "launch/run_status.h"

#include "core/error.h"
#include "launch/yaml.h"

namespace tutti {

void RunStatus::write(const RunFolder& folder) const {
  const Record record =
      Record().set("state", state).set("step", step).set("message", message).set("host", host);
  try {
    write_file_atomically(folder.status(), record.indented_json());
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

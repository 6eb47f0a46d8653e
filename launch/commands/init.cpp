#include <fmt/core.h>

#include "io/checkpoint/hf_folder.h"
#include "io/files/file.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/init/data_survey.h"
#include "launch/init/starter_config.h"

namespace tutti {

void init_command(const Invocation& invocation, const InitArguments& arguments) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    Starter starter{.target = arguments.target,
                    .text = arguments.text,
                    .group = arguments.group,
                    .time = arguments.time,
                    .folds = arguments.folds,
                    .settings = parse_assignments(arguments.settings)};
    const std::filesystem::path& file = arguments.file;
    for (const std::filesystem::path& path : arguments.paths) {
      const bool is_folder = exists(path / "config.json");
      if (starter.hf.is_null() && (is_folder || (!exists(path) && find_in_hub_cache(path)))) {
        starter.hf = is_folder ? path_from(file.empty() ? "." : absolute(file).parent_path(), path)
                               : path.string();
        continue;
      }
      std::filesystem::path& own = has_extension(path, ".onnx") ? starter.onnx : starter.data;
      if (!std::exchange(own, path).empty())
        throw InputError("init takes one folder or file of data, one model, or one of each");
    }
    if (!starter.hf.is_null() && (starter.data.empty() || !starter.onnx.empty()))
      throw InputError(
          "give a Hugging Face model with its data, as in 'tutti init FOLDER chats.jsonl'");
    if (file.empty()) return fmt::print("{}", starter_config(starter, ".", invocation.reporter));
    if (exists(file))
      throw InputError(fmt::format("{} exists; remove it, or give another name", file.string()));
    const std::filesystem::path folder = absolute(file).parent_path();
    if (!is_directory(folder))
      throw InputError(fmt::format("there is no folder {}", folder.string()));
    write_file_atomically(file, starter_config(starter, folder, invocation.reporter));
    invocation.reporter.say(fmt::format("wrote {}", file.string()));
  });
}

}  // namespace tutti

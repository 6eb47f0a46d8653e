#include <fmt/core.h>

#include "io/files/file.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/init/starter_config.h"

namespace tutti {

void init_command(const Invocation& invocation, const InitArguments& arguments) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() > 0) return;
    Starter starter{.target = arguments.target,
                    .text = arguments.text,
                    .settings = parse_assignments(arguments.settings)};
    for (const std::filesystem::path& path : arguments.paths) {
      std::filesystem::path& own = has_extension(path, ".onnx") ? starter.onnx : starter.data;
      if (!std::exchange(own, path).empty())
        throw InputError("init takes one folder or file of data, one MODEL.onnx, or one of each");
    }
    const std::filesystem::path& file = arguments.file;
    if (file.empty()) return fmt::print("{}", starter_config(starter, "."));
    if (exists(file))
      throw InputError(fmt::format("{} exists; remove it, or give another name", file.string()));
    const std::filesystem::path folder = absolute(file).parent_path();
    if (!is_directory(folder))
      throw InputError(fmt::format("there is no folder {}", folder.string()));
    write_file_atomically(file, starter_config(starter, folder));
    invocation.reporter.say(fmt::format("wrote {}", file.string()));
  });
}

}  // namespace tutti

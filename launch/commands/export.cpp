#include "train/state/exporters.h"

#include <fmt/core.h>

#include <fmt/format.h>
#include <algorithm>
#include "autograd/model_source.h"
#include "core/base/bytes.h"
#include "dist/agreement.h"
#include "io/files/file.h"
#include "io/run/run_folder.h"
#include "launch/commands/commands.h"
#include "launch/config/upgrade.h"
#include "train/state/hf_exporters.h"

namespace tutti {
namespace {

/// An exporter folds some buffers into other numbers, so their own values are not in its file.
void name_absent_buffers(const Module& model, Reporter& reporter) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : model.source().constants()) {
    const auto is_alias = [&](const Variable& own) {
      return std::ranges::count(model.source().aliases_of(own.name()), name) > 0;
    };
    if (!tensor.defined() && !name.ends_with("num_batches_tracked") &&
        std::ranges::none_of(model.state(), is_alias))
      names.push_back(name);
  }
  if (names.empty()) return;
  reporter.warn(
      fmt::format("the ONNX file lacks '{}', so load these weights with strict=False, over the "
                  "model that it was exported from",
                  fmt::join(names, "', '")));
}

/// Only an earlier export is replaced.
void refuse_to_overwrite(const std::filesystem::path& output, const std::string& format,
                         const Setting& config) {
  if (!is_regular_file(output) || file_size(output) == 0) return;
  if (exists(canonical(output).parent_path() / "manifest.pb")) {
    throw InputError(fmt::format("{} is part of a checkpoint; name another file", output.string()));
  }
  const Setting& model = config["model"];
  for (const Setting* source : {model.find("onnx"), model.find("weights"), model.find("hf"),
                                config["task"].find("teacher")}) {
    std::error_code absent;
    if (source != nullptr && !source->is_null() &&
        (equivalent(source->path(), output, absent) ||
         (format == "safetensors" &&
          equivalent(source->path(), absolute(output).parent_path(), absent))))
      throw InputError(fmt::format("the run started from {}; name another file", output.string()));
  }
  if (!has_extension(output, ("." + format).c_str()) && !output.string().ends_with(".index.json")) {
    throw InputError(fmt::format("{} exists, and its name does not end in .{}; name another file",
                                 output.string(), format));
  }
}

/// A folder's name may have a dot too, as "llama-3.1" does.
bool names_file(const std::filesystem::path& output) {
  const auto known = {".onnx", ".safetensors", ".json", ".pt", ".pth", ".bin", ".ckpt", ".gguf"};
  return std::ranges::any_of(
      known, [&](const char* extension) { return has_extension(output, extension); });
}

/// Weights go into a folder as shards, with their index.
std::filesystem::path file_to_write(const ExportArguments& arguments) {
  const std::filesystem::path& output = arguments.output;
  const bool wants_shards =
      arguments.format == "safetensors" || (arguments.format.empty() && arguments.shard_size);
  if (!wants_shards || (output.has_extension() && !is_directory(output))) return output;
  std::error_code reported_later;
  create_directory(output, reported_later);
  return output / "model.safetensors.index.json";
}

/// Only an empty folder or an earlier export is replaced, since all that it holds is lost.
void require_replaceable(const std::filesystem::path& folder, const Setting& model) {
  std::error_code absent;
  if (!exists(folder, absent)) return;
  for (const char* key : {"hf", "weights"}) {
    const Setting* source = model.find(key);
    if (source != nullptr && !source->is_null() && equivalent(source->path(), folder, absent))
      throw InputError(
          fmt::format("the run started from {}; name another folder", folder.string()));
  }
  if (!is_directory(folder) || !(is_empty(folder) || is_export(folder)))
    throw InputError(fmt::format(
        "{} exists, and is not just an earlier export; name another folder", folder.string()));
}

/// Its checkpoints may be gone, so that this is all that is left of it.
void refuse_result_of_other_run(const std::filesystem::path& output, const std::string& format,
                                const Checkpoint& checkpoint) {
  const RunFolder other(absolute(output).parent_path());
  std::error_code absent;
  if (!exists(other.summary(), absent) || !equivalent(output, other.result_as(format), absent) ||
      equivalent(checkpoint.path / "..", other.checkpoints(), absent))
    return;
  throw InputError(
      fmt::format("{} is the result of another run; name another place", output.string()));
}

void require_writable_file(const std::filesystem::path& output) {
  if (!is_directory(absolute(output).parent_path()) || is_directory(output))
    throw InputError(
        fmt::format("cannot write {}: name a file in a folder that exists", output.string()));
  for (const char* other : {".pt", ".pth", ".bin", ".ckpt", ".npz", ".h5", ".keras", ".gguf",
                            ".pkl", ".pb", ".tflite", ".mlmodel", ".engine"}) {
    if (!has_extension(output, other)) continue;
    throw InputError(
        fmt::format("tutti does not write the format {}; end the name in .onnx for "
                    "the model, or in .safetensors for its weights",
                    other));
  }
}

void export_run(ExportArguments arguments, Reporter& reporter) {
  const std::optional<int64_t> shard_bytes = parse_bytes(arguments.shard_size.value_or("5GB"));
  if (!shard_bytes) throw InputError("--shard-size must be an amount with its unit, such as 5GB");
  const TrainedRun trained(arguments.run, reporter);
  const Setting config = read_stored_config(trained.checkpoint.config, {});
  const Setting& model = config["model"];
  if (arguments.format.empty() && model["name"].is("hf") && !names_file(arguments.output))
    arguments.format = "hf";
  std::filesystem::path output = file_to_write(arguments);
  const std::string format = arguments.format.empty() ? format_of(output) : arguments.format;
  const std::unique_ptr<Exporter> exporter = exporters().create(format);
  if (exporter->writes_folder()) {
    output = weakly_canonical(absolute(output));
    if (!output.has_filename()) output = output.parent_path();
    require_replaceable(output, model);
  } else {
    require_writable_file(output);
    refuse_to_overwrite(output, format, config);
    if (arguments.shard_size && !has_extension(output, ".json"))
      throw InputError("--shard-size is for safetensors in a folder; name one as the output");
    if (arguments.dtype) throw InputError("--dtype is for the formats hf and peft");
  }
  refuse_result_of_other_run(output, format, trained.checkpoint);

  const auto task = trained.make_task(trained.config, trained.checkpoint.fields);
  if (const std::optional<std::string> obstacle =
          exporter->writes_folder() ? exporter->obstacle(*task, trained.checkpoint.preparation)
                                    : std::nullopt)
    throw InputError(fmt::format("this run cannot be written as {}: {}", format, *obstacle));
  TrainedModel result{*task, trained.config["loss"], trained.checkpoint.preparation, trained.step,
                      *shard_bytes};
  if (arguments.dtype == "bf16") result.dtype = DType::bfloat16;
  if (arguments.dtype == "fp16") result.dtype = DType::float16;
  exporter->write(result, output);
  if (format == "safetensors") name_absent_buffers(task->model(), reporter);
  reporter.say(fmt::format("wrote the model of step {} to {}", trained.step, output.string()));
}

}  // namespace

void export_command(const Invocation& invocation, const ExportArguments& arguments) {
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() == 0) export_run(arguments, invocation.reporter);
  });
}

}  // namespace tutti

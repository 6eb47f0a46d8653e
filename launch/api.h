#pragma once

// What a program can do with whole jobs and their files, without going through the command line.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>
#include "autograd/module.h"
#include "dist/communicator.h"

#pragma GCC visibility push(default)
namespace tutti {

struct JobResult {
  std::filesystem::path folder;  ///< The run folder.
  int64_t step;
  bool is_finished;  ///< Or else it was stopped, with a checkpoint of that step.
};

/// Does what `tutti train CONFIG KEY=VALUE ...` does, on ranks such as `join_job()` gives. All of
/// them call this together. A fault in the config or the data throws an `Error` on every rank.
JobResult run_job(Communicator& ranks, const std::filesystem::path& config,
                  const std::vector<std::string>& overrides = {});

struct SavedModel {
  int64_t step;
  std::string config;                     ///< The run's resolved config, as YAML.
  std::map<std::string, Tensor> tensors;  ///< Parameters and buffers, by name.
};

/// Takes one checkpoint's folder, or a run folder for the step that the run exports.
SavedModel read_checkpoint(const std::filesystem::path& path);

/// An ONNX file as a module, with the file's weights. Overrides are of the keys of `model`, as in
/// "model.freeze=encoder". Throws an `InputError` if it would not train as its source model does.
std::unique_ptr<Module> import_onnx(const std::filesystem::path& file,
                                    const std::vector<std::string>& overrides = {});

}  // namespace tutti
#pragma GCC visibility pop

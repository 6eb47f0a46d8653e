#include <fmt/format.h>

#include <cstdlib>
#include <set>

#include "core/backends/cpu/simd/threads.h"
#include "dist/collectives.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/prediction.h"
#include "io/onnx/import/edits.h"
#include "io/run/run_folder.h"
#include "io/run/sweep_folder.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/predict/predictor.h"
#include "launch/process/processors.h"
#include "train/job.h"
#include "train/loading/model_factory.h"
#include "train/state/exporters.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

/// For a run that keeps no ONNX file, as that of a Hugging Face model, or only an old one. The file
/// lasts as long as this does.
class TemporaryExport {
 public:
  TemporaryExport(const fs::path& run, Reporter& reporter) {
    const TrainedRun trained(run, reporter);
    const auto task = trained.make_task(trained.config, trained.checkpoint.fields);
    if (task->model().is_causal())
      throw InputError(
          fmt::format("the run in {} is of a language model; use 'tutti generate'", run.string()));
    std::string name = fs::temp_directory_path() / "tutti-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw_io_error("create", name, {errno, std::generic_category()});
    folder_ = std::shared_ptr<const fs::path>(new fs::path(name), [](const fs::path* folder) {
      std::error_code ignored;
      fs::remove_all(*folder, ignored);
      delete folder;
    });
    exporters().create("onnx")->write(
        {*task, trained.config["loss"], trained.checkpoint.preparation, trained.step}, path());
  }

  fs::path path() const { return *folder_ / "model.onnx"; }

 private:
  std::shared_ptr<const fs::path> folder_;
};

/// The ONNX file that a path stands for.
class ModelFile {
 public:
  ModelFile(const fs::path& given, Reporter& reporter) {
    const RunFolder folder(given);
    path = is_directory(given) ? folder.model() : given;
    const std::string name = path.string();
    if (exists(path) ? folder.has_gone_on() : exists(folder.hf_model()) || exists(folder.adapter()))
      path = exported_.emplace(given, reporter).path();
    if (!exists(path) && exists(folder.weights())) {
      throw InputError(
          fmt::format("the run in {} has no ONNX file to predict with, since ONNX cannot express "
                      "its model; 'tutti eval' takes it",
                      given.string()));
    }
    if (const SweepFolder sweep(given); !exists(path) && exists(sweep.record()))
      throw InputError(fmt::format("{} is a sweep; give one of its trials, such as {}",
                                   given.string(), sweep.run("0").string()));
    model = onnx_import::read_model(path);
    if (!model.metadata.contains(kPreparationKey) || !model.metadata.contains(kLossKey)) {
      throw InputError(
          fmt::format("{} does not record how its inputs are prepared, as tutti's own models do; "
                      "prepare them yourself, and use 'tutti infer'",
                      name));
    }
    preparation = parse_preparation(model.metadata[kPreparationKey], name);
    loss = parse_setting(model.metadata[kLossKey], name);
  }

  /// Makes a tensor the only output. The targets that a model's own loss took are then not needed.
  void cut_at(const std::string& tensor) {
    onnx_import::cut_at(model.graph, tensor);
    const std::map<std::string, int> reads = onnx_import::read_counts(model.graph);
    std::vector<onnx_import::Port>& inputs = model.graph.inputs;
    while (inputs.size() > 1 && !reads.contains(inputs.back().name)) inputs.pop_back();
  }

  /// Of a model that gives its own loss besides. Empty for any other.
  std::string prediction_beside_loss() const {
    const auto& outputs = model.graph.outputs;
    if (!loss["name"].is("model") || outputs.size() < 2) return {};
    if (const Setting* named = loss.find("prediction"); named != nullptr && !named->is_null())
      return named->text();
    const std::string own = loss["output"].is_null() ? "loss" : loss["output"].text();
    return outputs[outputs[0].name == own ? 1 : 0].name;
  }

  /// Those beside the one that its recorded loss names.
  std::string outputs_of_other_terms() const {
    const Setting* named = loss.find("output");
    std::vector<std::string> others;
    for (const onnx_import::Port& output : model.graph.outputs) {
      if (named != nullptr && !named->is_null() && !loss["name"].is("model") &&
          !named->is(output.name))
        others.push_back(excerpt(output.name));
    }
    return fmt::to_string(fmt::join(others, ", "));
  }

  fs::path path;
  onnx_import::OnnxModel model;
  Preparation preparation;
  Setting loss;

 private:
  std::optional<TemporaryExport> exported_;
};

bool names_a_file(const fs::path& output) {
  return has_extension(output, ".csv") || has_extension(output, ".jsonl");
}

/// Earlier predictions may be replaced, and nothing else.
void require_replaceable(const fs::path& file, const std::string& header) {
  const std::string start = header.empty() ? R"({"source":)" : header;
  if (!exists(file) || file_size(file) == 0 || read_file(file, start.size()) == start) return;
  throw InputError(file.string() +
                   " exists, and does not hold such predictions; remove it, or name another file");
}

}  // namespace

void predict_command(const Invocation& invocation, const PredictArguments& arguments) {
  Communicator& communicator = invocation.communicator;
  Setting wanted(arguments.device);
  wanted.set_name("--device");
  const Device device(wanted, {}, communicator, invocation.reporter);
  set_thread_count(std::min(share_cores(communicator).threads, thread_count()));
  const bool skips = arguments.on_error == "skip";
  const bool is_to_file = names_a_file(arguments.output) && communicator.rank() == 0;

  std::optional<ModelFile> file;
  together(communicator, [&] {
    file.emplace(arguments.model, invocation.reporter);
    if (!arguments.tensor.empty()) {
      file->cut_at(arguments.tensor);
      file->loss = {};
    } else if (const std::string output = file->prediction_beside_loss(); !output.empty()) {
      file->cut_at(output);
    }
  });
  if (const std::string others = file->outputs_of_other_terms(); !others.empty())
    invocation.reporter.warn(fmt::format("it also gives {}, which --tensor NAME prints", others));
  std::optional<Predictor> predictor;
  with_shared_indexes(communicator, {}, [&](Indexes& indexes) {
    const Preparation& preparation = file->preparation;
    Pipeline data =
        prediction_pipeline(preparation, arguments.files, parse_assignments(arguments.settings),
                            skips ? OnError::skip : OnError::stop, &indexes);
    const RecordWriter::Form form{
        .is_csv = arguments.format.empty() ? has_extension(arguments.output, ".csv")
                                           : arguments.format == "csv",
        .is_verbatim = arguments.is_verbatim,
        .kept = arguments.kept,
        .has_table =
            is_table_format(preparation.format) && table_format_of(arguments.files.front()),
        .masks = names_a_file(arguments.output) ? fs::path() : arguments.output};
    predictor.emplace(std::move(file->model), settings_for_onnx(file->path), preparation,
                      file->loss, std::move(data), form, device.backend());
    if (is_to_file) require_replaceable(arguments.output, predictor->header());
  });
  for (const Remark& remark : predictor->data().dataset().remarks())
    invocation.reporter.warn(to_string(remark));

  std::vector<std::string> faults;
  const Content records = [&](const Sink& sink) {
    if (communicator.rank() == 0) sink(predictor->header());
    faults = predictor->run(arguments.batch_size, skips, communicator, sink);
  };
  if (is_to_file) {
    write_file_atomically(arguments.output, records);
  } else {
    records([](std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); });
  }
  for (const std::string& of_rank :
       all_gather(communicator, fmt::to_string(fmt::join(faults, "\n")))) {
    for (std::string_view rest = of_rank; !rest.empty();)
      invocation.reporter.warn(fmt::format("skipped {}", take_line(rest)));
  }
}

}  // namespace tutti

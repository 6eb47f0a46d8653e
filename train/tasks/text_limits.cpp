#include "train/tasks/text_limits.h"

#include <algorithm>

#include "io/checkpoint/hf_folder.h"
#include "io/data/dataset/setting_json.h"
#include "io/onnx/import/model.h"
#include "io/onnx/import/uses.h"
#include "train/loading/hf_base.h"
#include "train/loading/model_factory.h"
#include "train/tasks/model_record.h"

namespace tutti {
namespace {

bool has_texts(const Setting& source) {
  const Setting* columns = source.find("text");
  return source.find("buckets") != nullptr &&
         (columns == nullptr || columns->kind() == Setting::Kind::scalar ||
          !columns->items().empty());
}

/// The rows of the smallest table of positions. RoBERTa and its kin count from 2 by a cumulative
/// sum.
int64_t learnt_positions(const onnx_import::OnnxGraph& graph) {
  const auto is_sum = [](const onnx_import::OnnxNode& node) { return node.type == "CumSum"; };
  const onnx_import::UseIndex index(graph);
  const auto is_by_position = [&](const onnx_import::Use& use) {
    if (!use.is({"Gather"}) || use.input != 0 || use.node->inputs.size() != 2) return false;
    const onnx_import::OnnxNode* maker = index.maker_of(use.node->inputs[1]);
    while (maker != nullptr && !maker->inputs.empty() &&
           maker->is({"Cast", "Expand", "Reshape", "Unsqueeze"}))
      maker = index.maker_of(maker->inputs[0]);
    return maker != nullptr && maker->is({"Range"});
  };
  int64_t rows = INT64_MAX;
  for (const onnx_import::Stored& stored : graph.initializers) {
    const auto* data = std::get_if<LazyTensor>(&stored.content);
    const auto has = [&](const char* word) { return stored.name.find(word) != std::string::npos; };
    const auto words = {"position_embed", "embed_positions", "pos_emb", "wpe."};
    if (data != nullptr && data->rank() >= 2 &&
        (std::ranges::any_of(words, has) ||
         std::ranges::any_of(index.readers_of(stored.name), is_by_position)))
      rows = std::min(rows, data->count() / std::max<int64_t>(data->shape().back(), 1));
  }
  return rows > 2 && std::ranges::any_of(graph.nodes, is_sum) ? rows - 2 : rows;
}

/// Gives `source` its one bucket if the file takes only one length.
TextLimits limits_of_file(const Setting& file, Setting& source) {
  const onnx_import::OnnxGraph graph = onnx_import::read_model(file.path()).graph;
  for (const onnx_import::Port& input : graph.inputs) {
    if (!input.shape || input.shape->size() != 2 || is_floating(input.dtype())) continue;
    if (const auto* length = std::get_if<int64_t>(&input.shape->back())) {
      source.set("buckets", Setting::list({*length}));
      return {.chose_bucket = true};
    }
  }
  return {.longest = learnt_positions(graph)};
}

/// Gives a format that takes a tokenizer that of `model.hf`. Only a model without pretrained
/// weights may do without.
void use_tokenizer_of(const Setting& model, Setting& source) {
  const Setting* folder = model.find("hf");
  const Setting* given = source.find("tokenizer");
  if (folder == nullptr || given == nullptr || !given->is_null() ||
      (source.find("buckets") != nullptr && !has_texts(source)))
    return;
  hf_config_of(model);
  if (const Setting& own = tokenizer_folder_of(model); exists(own.path() / "tokenizer.json"))
    return source.set("tokenizer", own);
  if (has_safetensors(folder->path()) && !model["reinitialize"].is("*"))
    folder->reject(
        "it has no tokenizer.json; save its tokenizer there with transformers, or name one in "
        "data.train.tokenizer");
}

}  // namespace

JobData open_data_for_model(const Setting& config, Indexes* indexes) {
  Setting data = config["data"];
  Setting source = data["train"];
  const Setting* file = config["model"].find("onnx");
  // The other models pass over padding, and count positions from the front.
  TextLimits limits{.may_pad_in_front = file != nullptr};
  use_tokenizer_of(config["model"], source);
  if (source.find("max_length") != nullptr) {
    limits.longest = models().create(config["model"], {{DType::int64, {2}}})->longest_sequence();
  } else if (has_texts(source) && source["buckets"].is_null()) {
    const Setting* context = config["model"].find("context");
    const int64_t length = context != nullptr && !context->is_null() ? context->integer() : 32;
    try {
      if (file != nullptr) {
        limits = limits_of_file(*file, source);
      } else {
        limits.longest =
            models().create(config["model"], {{DType::int64, {length}}})->longest_sequence();
      }
    } catch (const Error&) {
      // It needs the data's own fields, or building it will say what is wrong.
      limits.longest.reset();
    }
  }
  data.set("train", source);
  const bool takes_embeddings = file == nullptr && config["model"].find("hf") == nullptr;
  const bool has_own_loss = config["loss"]["name"].is("model");
  return open_as_model_records(config, indexes, [&](const auto& recorded) {
    return open_data(data, config["seed"].integer(), indexes,
                     {limits, takes_embeddings, recorded, has_own_loss});
  });
}

}  // namespace tutti

#include "train/text_limits.h"

#include <algorithm>

#include "train/imported.h"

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
  int64_t rows = INT64_MAX;
  for (const onnx_import::Stored& stored : graph.initializers) {
    const auto* data = std::get_if<Tensor>(&stored.content);
    const auto has = [&](const char* word) { return stored.name.find(word) != std::string::npos; };
    const auto words = {"position_embed", "embed_positions", "pos_emb", "wpe."};
    if (data != nullptr && data->rank() >= 2 && std::ranges::any_of(words, has))
      rows = std::min(rows, data->count() / std::max<int64_t>(data->size(-1), 1));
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
      return {};
    }
  }
  return {.longest = learnt_positions(graph)};
}

}  // namespace

JobData open_data_for_model(const Setting& config, Indexes* indexes) {
  Setting data = config["data"];
  Setting source = data["train"];
  const Setting* file = config["model"].find("onnx");
  // The other models pass over padding, and count positions from the front.
  TextLimits limits{.may_pad_in_front = file != nullptr};
  if (has_texts(source) && source["buckets"].is_null()) {
    const Setting* context = config["model"].find("context");
    const int64_t length = context != nullptr && !context->is_null() ? context->integer() : 32;
    try {
      limits.longest =
          file != nullptr
              ? limits_of_file(*file, source).longest
              : models().create(config["model"], {{DType::int64, {length}}})->longest_sequence();
    } catch (const Error&) {
      limits.longest
          .reset();  // It needs the data's own fields, or building it will say what is wrong.
    }
    data.set("train", source);
  }
  return open_data(data, config["seed"].integer(), indexes, limits);
}

}  // namespace tutti

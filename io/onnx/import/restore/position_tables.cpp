#include "io/onnx/import/restore/position_tables.h"

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

Tensor rows_of_table(const LazyTensor& data) {
  return reshape(data.cast(DType::float32).load(), {-1, data.shape().back()});
}

double mean_of_all(const Tensor& x) { return mean(x).item().real(); }

/// The embedding whose rows a value is, perhaps scaled or added to others. Empty if there is none.
std::string embedding_behind(const std::string& value, const Restorer& restorer,
                             const UseIndex& index, int depth = 3) {
  const OnnxNode* maker = index.maker_of(value);
  if (maker == nullptr || maker->inputs.size() != 2) return "";
  if (const std::string& table = maker->inputs[0]; maker->is({"Gather"})) {
    const LazyTensor data = restorer.data_of(table);
    const bool is_weight =
        leaf_of(table) == "weight" || table.find("ReadVariableOp") != std::string::npos;
    return is_weight && data.defined() && data.rank() == 2 ? table : "";
  }
  if (depth == 0 || !maker->is({"Add", "Mul"})) return "";
  const std::string first = embedding_behind(maker->inputs[0], restorer, index, depth - 1);
  return first.empty() ? embedding_behind(maker->inputs[1], restorer, index, depth - 1) : first;
}

/// Whether rows are independent draws, as `nn.Embedding` makes them or as the tokens' are.
/// Sinusoids change slowly from row to row, and a table that was scaled has another variance.
bool are_drawn_as(const Tensor& rows, const Tensor& tokens) {
  const double variance = mean_of_all(square(rows));
  const double likeness = mean_of_all(slice(rows, 0, 0, -1) * slice(rows, 0, 1, INT64_MAX));
  const auto is_near = [&](double other) {
    const double chance = 3 * std::sqrt(2 / static_cast<double>(rows.count()));
    return std::abs(std::log(variance / other)) < 0.2 + chance;
  };
  const bool has_padding_row = min(max(abs(rows), {1})).item().real() == 0;
  return std::abs(likeness) < 0.4 * variance && !has_padding_row &&
         (is_near(1) || is_near(mean_of_all(square(tokens))));
}

bool has_row(const Tensor& rows, const Tensor& row) {
  return min(max(abs(rows - row), {1})).item().real() == 0;
}

/// Whether a row is there twice, or another tensor has some: each use of a table is folded apart.
bool shares_rows(const std::string& name, const Tensor& rows, const Restorer& restorer) {
  const Tensor first = slice(rows, 0, 0, 1);
  if (has_row(slice(rows, 0, 1, INT64_MAX), first)) return true;
  return std::ranges::any_of(restorer.stored_edges(), [&](const Edge& edge) {
    const LazyTensor data = restorer.data_of(edge.value());
    if (edge.value() == name || Use{&edge.node, edge.input}.is_layer() || data.rank() == 0 ||
        data.shape().back() != rows.size(1))
      return false;
    const Tensor others = rows_of_table(data);
    return has_row(others, first) || has_row(rows, slice(others, 0, 0, 1));
  });
}

}  // namespace

void find_position_tables(Restorer& restorer) {
  const UseIndex index(restorer.graph());
  for (const Edge& edge : restorer.stored_edges()) {
    const std::string name = edge.value();
    const LazyTensor data = restorer.data_of(name);
    const bool is_lookup_of_keras = name.ends_with("/GatherV2:0");
    if (!(is_anonymous(name) || is_lookup_of_keras) || !edge.node.is({"Add"}) ||
        edge.node.inputs.size() != 2 || data.rank() < 2 || index.readers_of(name).size() > 1)
      continue;
    const std::string table = embedding_behind(edge.node.inputs[1 - edge.input], restorer, index);
    if (table.empty() || restorer.data_of(table).shape()[1] != data.shape().back()) continue;
    const Tensor rows = rows_of_table(data);
    if (rows.size(0) < 2 || !are_drawn_as(rows, rows_of_table(restorer.data_of(table))) ||
        shares_rows(name, rows, restorer))
      continue;
    restorer.result().findings[name] = Finding::parameter;
    if (!is_lookup_of_keras) restorer.result().parts["a position embedding"] = name;
  }
}

}  // namespace tutti::onnx_import

#include "io/onnx/import/restore/keras/position_tables.h"

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/ops/ops.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

Tensor rows_of_table(const LazyTensor& data) {
  return reshape(data.cast(DType::float32).load(), {-1, data.shape().back()});
}

/// People keep sinusoids in a frozen Embedding, and the file does not record which are frozen.
bool may_be_sinusoids(const Tensor& rows) {
  return std::abs(max(abs(rows)).item().real() - 1) < 0.01;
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
  static const std::regex lookup("(^|/)embedding(_[0-9]+)*/GatherV2:0$");
  for (const Edge& edge : restorer.stored_edges()) {
    const std::string name = edge.value();
    const LazyTensor data = restorer.data_of(name);
    if (!std::regex_search(name, lookup) || data.rank() < 2 || data.count() == 0) continue;
    const Tensor rows = rows_of_table(data);
    if (rows.size(0) > 1 && !may_be_sinusoids(rows) && !shares_rows(name, rows, restorer))
      restorer.result().findings[name] = Finding::parameter;
  }
}

}  // namespace tutti::onnx_import

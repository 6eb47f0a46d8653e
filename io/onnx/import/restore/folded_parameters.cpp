#include "io/onnx/import/restore/folded_parameters.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/onnx/import/restore/call_arguments.h"
#include "io/onnx/import/restore/copies.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

/// ATen ops by what they do to a parameter, in rising order of what is lost by folding them.
enum class Fold : uint8_t { reshapes, transposes, expands, splits, slices, gathers, computes };

Fold fold_by(const std::string& value) {
  const std::string op = without_number(value);
  if (is_among(op,
               {"val", "sym_size_int", "view", "reshape", "_unsafe_view", "unsqueeze", "squeeze",
                "flatten", "clone", "contiguous", "alias", "to", "_to_copy", "type_as"})) {
    return Fold::reshapes;
  }
  if (is_among(op, {"t", "transpose", "permute", "numpy_t"})) return Fold::transposes;
  if (is_among(op, {"expand", "repeat"})) return Fold::expands;
  if (is_among(op, {"split", "split_with_sizes", "chunk", "unbind", "arange"})) return Fold::splits;
  if (is_among(op, {"slice", "narrow", "select", "flip", "roll"})) return Fold::slices;
  return is_among(op, {"embedding", "gather", "index", "index_select"}) ? Fold::gathers
                                                                        : Fold::computes;
}

bool is_level(const LazyTensor& data) { return data.count() == 1 || is_uniform(data); }

/// Whether each element of the result is an element of the parameter. Even 1 + w is not, to weight
/// decay. Where single elements are taken, those that start at 1 or 0 are gone without a trace.
bool keeps_elements(const std::set<Fold>& folds, int64_t count) {
  return *folds.rbegin() < Fold::gathers && !folds.contains(Fold::expands) && count > 1;
}

}  // namespace

void FoldedParameters::restore(const Edge& edge, const Folding& folding) {
  const std::string& source = folding.source;
  const LazyTensor data = restorer_.data_of(edge.value());
  for (const std::string& module : {owner_of(source), folding.module}) {
    if (folding.is_shared) shared_.try_emplace(module, source, edge.node.outputs[0]);
  }
  std::set<Fold> folds;
  for (const std::string& step : folding.steps) folds.insert(fold_by(step));
  if (folding.parameters.size() > 1) folds.insert(Fold::computes);
  const Fold fold = *folds.rbegin();
  const bool is_whole = fold < Fold::expands;
  if (is_whole &&
      restore_view(edge, source, (fold == Fold::transposes) != folding.is_read_transposed))
    return;
  if (fold == Fold::expands && !folds.contains(Fold::transposes) &&
      restorer_.bind_expanded(edge, source))
    return;

  const std::string name = name_of_part(data, folding, is_whole);
  restorer_.result().parts.emplace(source, name);
  const bool is_table = fold == Fold::gathers && !is_uniform(data);
  const std::string kept = is_table ? restorer_.bind_gathered(edge, name)
                                    : restorer_.store(name, data, Finding::parameter);
  if (!is_table) restorer_.bind(edge, kept);
  const bool trains_alike =
      is_table ? !has_copies(restorer_.data_of(kept)) : keeps_elements(folds, data.count());
  // The pieces of a split are apart, even if all are zeros.
  const bool may_overlap = fold != Fold::splits || !is_level(data);
  if (!trains_alike || (may_overlap && overlaps_other_part(source, kept))) {
    obstruct(kept, folding.parameters);
  } else {
    parts_[source].insert(kept);
  }
}

void FoldedParameters::find_parts_of_whole_ones() const {
  const std::set<std::string> read = restorer_.values_read();
  for (const auto& [source, parts] : parts_) {
    if (!read.contains(source)) continue;
    for (const std::string& part : parts) obstruct(part, {source});
  }
}

void FoldedParameters::find_merged_ones(const Names& unplaced) const {
  for (const std::string& name : unplaced) {
    const auto found = shared_.find(owner_of(name));
    if (found == shared_.end()) continue;
    restorer_.result().obstacles.push_back(
        {found->second.reader,
         {},
         fmt::format(
             "the exporter has dropped the parameter '{}', and may have merged it with '{}' "
             "because they start equal; {}",
             name, found->second.source, kExportUnoptimised)});
  }
}

/// The signature has no shapes, so a reshape can be undone only where it is plain.
bool FoldedParameters::restore_view(const Edge& edge, const std::string& name,
                                    bool is_transposed) const {
  const LazyTensor data = restorer_.data_of(edge.value());
  const LazyTensor known = restorer_.data_of(name);
  if (is_transposed) {
    if (data.rank() != 2 || (known.defined() && !are_equal(known, transpose_of(data))))
      return false;
    restorer_.bind_transposed(edge, name);
    return true;
  }
  const bool is_vector = std::ranges::count(data.shape(), 1) + 1 >= data.rank();
  if (!known.defined() && !is_vector) return false;
  const Shape shape = known.defined() ? known.shape() : Shape{data.count()};
  if (element_count(shape) != data.count() ||
      (known.defined() && !are_equal(known, data.part(0, shape)))) {
    return false;
  }
  restorer_.bind_reshaped(edge, name, shape);
  return true;
}

/// No tensor of PyTorch's has these values, so the name only tells where they belong. Equal parts
/// of one parameter are the same part, unless they may be equal only by how it starts.
std::string FoldedParameters::name_of_part(const LazyTensor& data, const Folding& folding,
                                           bool is_whole) {
  for (const std::string& part : parts_[folding.source]) {
    if ((is_whole || !is_level(data)) && are_equal(restorer_.data_of(part), data)) return part;
  }
  return folding.source + "." + folding.result;
}

/// Each use of a parameter is folded apart, as two slices of one table of positions are.
bool FoldedParameters::overlaps_other_part(const std::string& source, const std::string& part) {
  const std::set<std::string>& parts = parts_[source];
  return !parts.contains(part) && std::ranges::any_of(parts, [&](const std::string& other) {
    return share_values(restorer_.data_of(part), restorer_.data_of(other));
  });
}

void FoldedParameters::obstruct(const std::string& part, const Names& parameters) const {
  restorer_.result().obstacles.push_back(
      {part,
       {part},
       fmt::format("the exporter has computed '{}' from '{}' and kept only the result, which would "
                   "not train as those do; {}",
                   part, fmt::join(parameters, "', '"), kExportUnoptimised)});
}

}  // namespace tutti::onnx_import

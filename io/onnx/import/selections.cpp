#include "io/onnx/import/selections.h"

#include <algorithm>
#include <memory>

#include "core/graph/trace.h"

namespace tutti::onnx_import {
namespace {

/// A model may write its mask out anew each time that it uses it.
bool are_same(const Graph& graph, Value a, Value b, int depth = 12) {
  if (a == b) return true;
  const Node& one = graph.producer(a);
  const Node& other = graph.producer(b);
  if (const auto* constant = op_cast<op::Constant>(one.op); constant && one.types == other.types) {
    const auto* twin = op_cast<op::Constant>(other.op);
    return twin != nullptr && constant->data.values() == twin->data.values();
  }
  return depth > 0 && a.result == b.result && one.op == other.op && one.types == other.types &&
         std::ranges::equal(one.inputs, other.inputs,
                            [&](Value x, Value y) { return are_same(graph, x, y, depth - 1); });
}

bool is_elementwise(const OnnxNode& node) {
  const auto has_it = [&](const Family& family) {
    return is_among(family.name, {"arithmetic and logic", "activations"}) &&
           std::ranges::count(family.operators, node.type, &Operator::name) > 0;
  };
  return node.is({"Identity"}) || std::ranges::any_of(families(), has_it);
}

Tensor mask_for(const Tensor& x, const Tensor& kept) {
  return reshape(kept, joined({kept.count()}, Shape(x.rank() - 1, 1)));
}

/// Rows that are left out may hold anything, and must not make a gradient NaN. They become numbers
/// that any op can take: 1, or the index 0.
Tensor made_harmless(const Tensor& x, const Tensor& kept) {
  return where(mask_for(x, kept), x, Tensor::scalar(is_floating(x.dtype()) ? 1 : 0, x.dtype()));
}

OnnxValue selected(const Tensor& x, Selection selection) {
  OnnxValue value(x);
  if (x.defined()) value.selection = std::make_shared<const Selection>(std::move(selection));
  return value;
}

/// The selected value whose whole shape is the last input of a node that fills or expands to it.
const OnnxValue* shaped_after(const OnnxNode& node, const Scope& scope) {
  if (!node.is({"ConstantOfShape", "Expand"}) || node.inputs.empty() || node.inputs.back().empty())
    return nullptr;
  const Scope::Binding& shape = scope[node.inputs.back()];
  if (shape.maker == nullptr || !shape.maker->is({"Shape"})) return nullptr;
  const OnnxValue& source = scope[shape.maker->inputs.at(0)].value;
  return source.selection && shape.value.tensor.count() == source.tensor.rank() ? &source : nullptr;
}

class SelectedNode {
 public:
  SelectedNode(const OnnxNode& node, const Scope& scope, Interpreter& interpreter)
      : scope_(scope), plain_(&scope), view_(node, plain_, interpreter) {
    bind_rows();
    if (const OnnxValue* model = shaped_after(node, scope)) {
      note(*model->selection);
      plain_.bind(node.inputs.back(),
                  {Tensor::from({model->tensor.rank()}, model->tensor.shape())});
    } else if (node.is({"Expand", "Reshape"}) && is_selected(0) && view_.has(1)) {
      free_count_of_rows();
    }
  }

  OnnxValues lower(const Operator& row) {
    const OnnxValues results = results_of(row);
    view_.require_all_used(results.size());
    return results;
  }

 private:
  const OnnxNode& node() const { return view_.node(); }
  bool is_selected(size_t input) const {
    return view_.has(input) && scope_[node().inputs[input]].value.selection != nullptr;
  }
  void require(bool holds) const {
    view_.require(holds,
                  "how many rows a mask selects depends on the data, so they can only be taken one "
                  "by one, and then summed or averaged; multiply by the mask instead");
  }

  void note(const Selection& own) {
    if (!rows_.kept.defined()) rows_ = own;
    Trace& trace = *Trace::current();
    view_.require(are_same(trace.graph(), trace.value(rows_.kept), trace.value(own.kept)),
                  "its inputs were selected by different masks; use one mask for both");
    require(own.axis == rows_.axis);
  }

  void bind_rows() {
    // Of its second input, `CastLike` takes only the type.
    const size_t operands = node().is({"CastLike"}) ? 1 : view_.input_count();
    for (size_t i = 0; i < operands; ++i) {
      const OnnxValue input = view_.has(i) ? scope_[node().inputs[i]].value : OnnxValue();
      if (input.selection) {
        note(*input.selection);
      } else if (input.tensor.defined() && is_floating(input.tensor.dtype())) {
        has_weight_ = has_weight_ || !view_.is_constant(input.tensor);
      }
    }
    for (size_t i = 0; i < operands; ++i) {
      if (!is_selected(i)) continue;
      const Tensor& x = scope_[node().inputs[i]].value.tensor;
      plain_.bind(node().inputs[i],
                  {has_weight_ && is_floating(x.dtype()) ? made_harmless(x, rows_.kept) : x});
    }
  }

  /// A shape that was joined from the count of rows and constants gets a size that leaves the rows
  /// as they are.
  void free_count_of_rows() {
    const OnnxNode* join = scope_[node().inputs[1]].maker;
    if (join == nullptr || !join->is({"Concat"})) return;
    Tensors sizes;
    for (const std::string& name : join->inputs) sizes.push_back(scope_[name].value.tensor);
    if (sizes[0].count() != 1 || view_.is_constant(sizes[0])) return;
    sizes[0] = full(sizes[0].type(), node().is({"Expand"}) ? 1 : -1);
    plain_.bind(node().inputs[1], {concat(sizes, 0)});
  }

  OnnxValues results_of(const Operator& row) {
    if (!rows_.kept.defined()) return {node().is({"NonZero"}) ? coordinates() : compressed()};
    if (node().is({"Shape", "Size"})) return {extent()};
    if (rows_.axis == 1) {
      require(node().is({"Transpose"}) && view_.integers("perm", Shape{1, 0}) == Shape{1, 0});
      return {selected(transpose(view_[0]), {rows_.kept, 0, rows_.listed})};
    }
    if (node().is({"Gather", "GatherND"}) && !is_selected(0)) return {looked_up(row)};
    if (node().type.ends_with("Loss")) return loss();
    if (node().is({"ReduceSum", "ReduceMean"}) && reduces_rows()) return {total(row)};
    require(keeps_rows_apart());
    OnnxValues results = row.lower(view_).values;
    for (OnnxValue& result : results) {
      if (result.tensor.defined()) result = with_rows(result.tensor, has_weight_);
    }
    return results;
  }

  OnnxValue coordinates() {
    const Tensor x = view_[0];
    require(x.rank() > 0);
    const Tensor kept = x.dtype() == DType::boolean ? x : not_equal(x, 0);
    return selected(coordinates_of(iota(x.count()), x), {flatten(kept), 1, x.shape()});
  }

  OnnxValue compressed() {
    const Tensor x = view_.has("axis") ? view_[0] : flatten(view_[0]);
    rows_.kept = view_.ranked(1, 1);
    require(view_.axis("axis", 0, x) == 0 && rows_.kept.count() == x.size(0));
    return with_rows(x, /*is_masked=*/true);
  }

  OnnxValue looked_up(const Operator& row) {
    const Tensor x = view_[0];
    const auto axes = static_cast<int>(rows_.listed.size());
    if (!node().is({"GatherND"}) || axes == 0 || sizes_of(x, 0, axes) != rows_.listed) {
      require(node().attribute("axis", int64_t{0}) == 0 &&
              node().attribute("batch_dims", int64_t{0}) == 0);
      plain_.bind(node().inputs[1], {made_harmless(view_[1], rows_.kept)});
      return with_rows(row.lower(view_).values[0].tensor, /*is_masked=*/true);
    }
    // The indices list every place in order, so nothing need move.
    view_.value(1);
    require(view_.integer("batch_dims", 0) == 0);
    return with_rows(reshape(x, joined({rows_.kept.count()}, sizes_of(x, axes))),
                     /*is_masked=*/true);
  }

  /// A reshape may have cut each row into several.
  OnnxValue with_rows(const Tensor& y, bool is_masked) const {
    const int64_t count = rows_.kept.count();
    require(y.rank() > 0 && y.size(0) % count == 0);
    const Tensor kept =
        y.size(0) == count
            ? rows_.kept
            : flatten(broadcast_to(unsqueeze(rows_.kept, 1), {count, y.size(0) / count}));
    return selected(is_masked ? made_harmless(y, kept) : y, {kept});
  }

  Tensor count(DType dtype) const { return sum(cast(rows_.kept, dtype)); }

  Tensor extent() {
    const Tensor x = view_[0];
    if (node().is({"Size"})) return count(DType::int64) * (x.count() / rows_.kept.count());
    Tensors sizes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      sizes.push_back(axis == rows_.axis ? count(DType::int64)
                                         : Tensor::scalar(x.size(axis), DType::int64));
    }
    // Other sizes stay constants if only they are asked for.
    const auto place = [&](int64_t given) {
      return std::clamp<int64_t>(given < 0 ? given + x.rank() : given, 0, x.rank());
    };
    const int64_t first = place(view_.attribute<int64_t>("start", 0));
    const int64_t end = place(view_.attribute<int64_t>("end", x.rank()));
    require(first < end);
    return stack(Tensors(sizes.begin() + first, sizes.begin() + end));
  }

  Axes reduced_axes() {
    const int since = node().is({"ReduceSum"}) ? 13 : 18;
    const int rank = view_[0].rank();
    const Axes axes = view_.axes(view_.moved_integers("axes", 1, since).value_or(Shape()), rank);
    return axes.empty() && !view_.flag("noop_with_empty_axes") ? all_axes(rank) : axes;
  }

  bool reduces_rows() { return std::ranges::count(reduced_axes(), 0) > 0; }

  Tensor total(const Operator& row) {
    const Tensor x = view_[0];
    plain_.bind(node().inputs[0], {where(mask_for(x, rows_.kept), x, 0)});
    const Tensor over_all = row.lower(view_).values[0].tensor;
    return node().is({"ReduceSum"}) ? over_all : over_all * x.size(0) / count(x.dtype());
  }

  OnnxValues loss() {
    require(is_selected(0) && is_selected(1) && !is_selected(2) && !view_.wants(1));
    const Tensor y = classification_loss(view_, mask_for(view_[1], rows_.kept));
    return {y.rank() > 0 ? with_rows(y, /*is_masked=*/false) : OnnxValue(y)};
  }

  bool keeps_rows_apart() {
    if (node().is({"ConstantOfShape"})) return true;
    if (node().is({"Expand"})) {
      const bool spans_rows = view_[0].rank() >= view_[1].count();
      return is_selected(0) ? spans_rows : !spans_rows || view_[0].size(0) == 1;
    }
    const Tensor x = view_[0];
    const auto spares_rows = [&](int64_t usual) {
      const int64_t axis = node().attribute("axis", usual);
      return is_selected(0) && axis != 0 && axis != -x.rank();
    };
    bool are_all_selected = true;
    bool is_only_first_selected = is_selected(0);
    for (size_t i = 1; i < view_.input_count(); ++i)
      (is_selected(i) ? is_only_first_selected : are_all_selected) = false;
    if (node().is({"Softmax", "LogSoftmax", "Hardmax", "LayerNormalization", "RMSNormalization",
                   "LpNormalization"}))
      return is_only_first_selected && spares_rows(view_.opset() < 13 ? 1 : -1);
    if (node().is({"ArgMax", "ArgMin", "Gather", "Split"}))
      return is_only_first_selected && spares_rows(0);
    if (node().is({"OneHot"}))
      return is_only_first_selected && node().attribute("axis", int64_t{-1}) == -1;
    if (node().is({"Concat", "GatherElements"})) return are_all_selected && spares_rows(0);
    if (node().is({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})) return is_only_first_selected;
    if (node().is({"Transpose"})) return node().attribute("perm", Shape{1}).at(0) == 0;
    if (node().is({"Slice"})) {
      return is_only_first_selected && view_.has(3) &&
             std::ranges::count(view_.axes(view_.integers(3), x.rank()), 0) == 0;
    }
    if (node().is({"MatMul", "Gemm"})) {
      return is_only_first_selected && x.rank() >= std::max(2, view_[1].rank()) &&
             view_[1].rank() <= 2 && node().attribute("transA", int64_t{0}) == 0;
    }
    if (node().type.starts_with("Reduce")) return is_only_first_selected && !reduces_rows();
    return is_elementwise(node()) && broadcasts_over_rows();
  }

  bool broadcasts_over_rows() {
    const size_t operands = node().is({"CastLike"}) ? 1 : view_.input_count();
    int rank = 0;
    for (size_t i = 0; i < operands; ++i) rank = std::max(rank, view_.has(i) ? view_[i].rank() : 0);
    bool has_rows = false;
    for (size_t i = 0; i < operands; ++i) {
      if (!view_.has(i)) continue;
      const bool spans_rows = view_[i].rank() == rank;
      if (is_selected(i) ? !spans_rows : spans_rows && view_[i].size(0) != 1) return false;
      has_rows = has_rows || is_selected(i);
    }
    return has_rows;
  }

  const Scope& scope_;
  Scope plain_;  ///< The selected inputs, as the ordinary tensors that a lowering takes.
  NodeView view_;
  Selection rows_;
  bool has_weight_ = false;  ///< Whether an input's gradient would be a sum over all the rows.
};

}  // namespace

bool meets_selection(const OnnxNode& node, const Scope& scope, ConstantFolder& folder) {
  const auto is_selected = [&](const std::string& name) {
    return !name.empty() && scope[name].value.selection != nullptr;
  };
  if (node.is({"CastLike"})) return !node.inputs.empty() && is_selected(node.inputs[0]);
  if (std::ranges::any_of(node.inputs, is_selected) || shaped_after(node, scope) != nullptr)
    return true;
  if (!node.is({"NonZero", "Compress"}) || node.inputs.empty() || node.inputs.back().empty())
    return false;
  const Tensor& mask = scope[node.inputs.back()].value.tensor;
  return mask.defined() && mask.count() > 0 && !folder.can_fold(mask);
}

OnnxValues lower_selected(const Operator& row, const OnnxNode& node, const Scope& scope,
                          Interpreter& interpreter) {
  return SelectedNode(node, scope, interpreter).lower(row);
}

}  // namespace tutti::onnx_import

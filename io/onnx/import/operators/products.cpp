#include <algorithm>
#include <cctype>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Tensor gemm(NodeView& node) {
  const auto matrix = [&](size_t input, std::string_view flag) {
    return node.flag(flag) ? transpose(node.ranked(input, 2)) : node.ranked(input, 2);
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const Tensor product =
      scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  return node.has(2) ? product + broadcast_to(scaled(node[2], beta), product.shape()) : product;
}

/// A tensor with a label for each axis. The axes of an ellipsis are labelled 1, 2, ... from its
/// end.
struct Labelled {
  Tensor tensor;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int64_t size(char label) const { return tensor.size(static_cast<int>(labels.find(label))); }

  Shape sizes(const std::string& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(size(label));
    return shape;
  }

  Tensor arranged(const std::string& wanted) const {
    Axes order;
    for (const char label : wanted) order.push_back(static_cast<int>(labels.find(label)));
    return permute(tensor, order);
  }

  /// Sums over the axes whose labels are not among `kept`.
  Labelled keeping(const std::string& kept) const {
    Axes summed;
    std::string rest;
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      kept.find(labels[axis]) == std::string::npos ? summed.push_back(axis)
                                                   : rest.push_back(labels[axis]);
    }
    return {sum(tensor, summed), rest};
  }
};

std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (int64_t i = count; i > 0; --i) labels.push_back(static_cast<char>(i));
  return labels;
}

std::string expanded(const NodeView& node, std::string term, const std::string& ellipsis) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  node.require(std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0; }),
               "the equation is malformed");
  return dots == std::string::npos ? term : term.insert(dots, ellipsis);
}

/// Takes the diagonal wherever a label occurs twice.
Labelled without_repeats(const NodeView& node, Labelled x) {
  for (int later = x.tensor.rank() - 1; later > 0; --later) {
    const auto first = static_cast<int>(x.labels.find(x.labels[later]));
    if (first == later) continue;
    node.require(x.tensor.size(first) == x.tensor.size(later), "the sizes of a label differ");
    x.tensor = squeeze(
        gather(x.tensor, later, positions(x.tensor.size(first), first, x.tensor.rank())), later);
    x.labels.erase(later, 1);
  }
  return x;
}

/// One batched product, which keeps the labels that are `needed` later.
Labelled contract(Labelled a, Labelled b, const std::string& needed) {
  a = a.keeping(needed + b.labels);
  b = b.keeping(needed + a.labels);
  std::string batch;
  std::string inner;
  std::string rows;
  std::string columns;
  for (const char label : a.labels) {
    (!b.has(label) ? rows : needed.find(label) != std::string::npos ? batch : inner) += label;
  }
  for (const char label : b.labels) {
    if (!a.has(label)) columns += label;
  }
  const Shape outer = broadcast_shapes("Einsum", a.sizes(batch), b.sizes(batch));
  const Shape summed = broadcast_shapes("Einsum", a.sizes(inner), b.sizes(inner));
  const auto matrices = [&](const Labelled& x, const std::string& own) {
    const Tensor whole =
        broadcast_to(x.arranged(batch + own + inner), joined(joined(outer, x.sizes(own)), summed));
    return reshape(whole, joined(outer, {element_count(x.sizes(own)), element_count(summed)}));
  };
  const Tensor product = matmul(matrices(a, rows), transpose(matrices(b, columns)));
  return {reshape(product, joined(joined(outer, a.sizes(rows)), b.sizes(columns))),
          batch + rows + columns};
}

/// Without an arrow, the result has the labels that occur once, in alphabetical order.
std::string implied_result(const std::string& terms) {
  std::string result = "...";
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::ranges::count(terms, label) == 1) result += label;
  }
  return result;
}

Tensor einsum(NodeView& node) {
  auto equation = node.attribute<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow);
  const Tensors inputs = node.tensors();
  constexpr size_t kMaxInputs = 64;
  node.require(
      std::ranges::count(terms, ',') + 1 == std::ssize(inputs) && inputs.size() <= kMaxInputs,
      "the equation needs one term for each input, and there may be 64");

  std::vector<Labelled> operands;
  int64_t widest = 0;
  size_t start = 0;
  for (const Tensor& input : inputs) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const int64_t unnamed = input.rank() - std::ssize(expanded(node, term, ""));
    const std::string labels = expanded(node, term, ellipsis_labels(unnamed));
    node.require(std::ssize(labels) == input.rank(),
                 "a term does not label each axis of its input");
    widest = std::max(widest, unnamed);
    operands.push_back(without_repeats(node, {input, labels}));
  }
  const std::string result = expanded(
      node, arrow == std::string::npos ? implied_result(terms) : equation.substr(arrow + 2),
      ellipsis_labels(widest));

  Labelled total = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
    total = contract(total, operands[i], needed);
  }
  total = total.keeping(result);
  node.require(std::ranges::is_permutation(total.labels, result),
               "the result has a label that no input has, or one twice");
  return total.arranged(result);
}

}  // namespace

Operators products() {
  return {
      {"Gemm", gemm},
      {"MatMul", [](NodeView& node) { return matmul(node[0], node[1]); }},
      {"Einsum", einsum},
  };
}

}  // namespace tutti::onnx_import

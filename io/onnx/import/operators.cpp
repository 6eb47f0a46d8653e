#include "io/onnx/import/operators.h"

#include <fmt/format.h>

#include <algorithm>

namespace tutti::onnx_import {

const std::vector<Family>& families() {
  static const std::vector<Family> all{{"arithmetic and logic", arithmetic()},
                                       {"activations", activations()},
                                       {"products", products()},
                                       {"convolutions and pools", windows()},
                                       {"norms", normalizations()},
                                       {"reductions and sorting", reductions()},
                                       {"resampling", resampling()},
                                       {"gathers and scatters", indexing()},
                                       {"shapes", arrangement()},
                                       {"generators", generators()},
                                       {"recurrent layers", recurrences()},
                                       {"transformers", transformers()},
                                       {"losses", losses()},
                                       {"quantisation", quantization()},
                                       {"control flow and sequences", control_flow()}};
  return all;
}

const Operator* find_operator(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Operator*> index;
    for (const Family& family : families()) {
      for (const Operator& row : family.operators) index[row.name] = &row;
    }
    return index;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

std::string describe_operators() {
  std::string table = "| family | with a gradient | without |\n| --- | --- | --- |\n";
  std::map<std::string_view, std::set<std::string_view>> limited;
  size_t count = 0;
  for (const Family& family : families()) {
    std::set<std::string_view> with;
    std::set<std::string_view> without;
    for (const Operator& row : family.operators) {
      (row.gradient == kNoGradient ? without : with).insert(row.name);
      if (!row.limits.empty()) limited[row.limits].insert(row.name);
    }
    table += fmt::format("| {} | {} | {} |\n", family.name, fmt::join(with, ", "),
                         fmt::join(without, ", "));
    count += family.operators.size();
  }
  table += "\n| operator | limit |\n| --- | --- |\n";
  for (const auto& [limit, names] : limited) {
    table += fmt::format("| {} | {} |\n", fmt::join(names, ", "), limit);
  }
  return fmt::format("{} operators are supported, in opsets 7 to {}.\n\n{}", count, kNewestOpset,
                     table);
}

Tensor root_of_squares(const Tensor& total) {
  return where(equal(total, 0), 0, sqrt(where(equal(total, 0), 1, total)));
}

Tensor positions(int64_t count, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = count;
  return reshape(iota(count), shape);
}

Tensor along(const std::vector<double>& values, DType dtype, int axis, int rank) {
  Shape shape(rank, 1);
  shape.at(axis) = std::ssize(values);
  Tensor vector = Tensor::empty({dtype, shape});
  for (size_t i = 0; i < values.size(); ++i) {
    Scalar(values[i]).store(dtype, vector.data() + (i * size_of(dtype)));
  }
  return vector;
}

Axes axes_from(int first, int rank) {
  Axes axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Shape sizes_of(const Tensor& x, int first, int last) {
  Shape sizes;
  for (int axis = first; axis < std::min(last, x.rank()); ++axis) sizes.push_back(x.size(axis));
  return sizes;
}

Shape joined(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

}  // namespace tutti::onnx_import

#include "io/onnx/export/run_time_sizes.h"

#include <functional>
#include <set>

namespace tutti {

std::string RunTimeSizes::vector(const std::vector<BatchedSize>& sizes) {
  const BatchedSize::Term one{};
  std::set<BatchedSize::Term, std::greater<>> terms;
  for (const BatchedSize& size : sizes) {
    for (const auto& [term, coefficient] : size.coefficients) terms.insert(term);
  }
  if (terms.empty()) terms.insert(one);
  std::string total;
  for (const BatchedSize::Term& term : terms) {
    Shape factors;
    for (const BatchedSize& size : sizes) factors.push_back(size.coefficient(term));
    std::string addend = model_.constant(Tensor::from({std::ssize(factors)}, factors));
    if (term != one)
      addend = factors == Shape{1} ? measured(term) : model_.node("Mul", {measured(term), addend});
    total = total.empty() ? addend : model_.node("Add", {total, addend});
  }
  return total;
}

std::string RunTimeSizes::scalar(const BatchedSize& size) {
  if (!size.is_fixed()) return model_.node("Squeeze", {vector({size})});
  return model_.constant(Tensor::scalar(size.constant(), DType::int64));
}

std::string RunTimeSizes::measured(const BatchedSize::Term& term) {
  std::string& name = measured_[term];
  if (!name.empty()) return name;
  if (term.has_batch && term.length) {
    name = model_.node("Mul", {measured({.has_batch = true}), measured({.length = term.length})});
  } else if (const size_t which = term.length.value_or(0); which > 0) {
    const Quotient& quotient = graph_.quotient(which);
    name = model_.node(
        "Div", {vector({quotient.dividend}), vector({BatchedSize::fixed(quotient.divisor)})});
  } else {
    const int64_t axis = term.has_batch ? 0 : 1;
    name = model_.node("Shape", {inputs_[0]}, {{"start", axis}, {"end", axis + 1}});
  }
  return name;
}

}  // namespace tutti

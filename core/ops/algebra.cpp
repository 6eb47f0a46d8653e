#include "core/ops/algebra.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

std::string listed(const Tensors& operands) {
  std::vector<std::string> types;
  for (const Tensor& operand : operands) types.push_back(to_string(operand.type()));
  return fmt::to_string(fmt::join(types, ", "));
}

bool have_one_type(const Tensors& operands) {
  return std::ranges::all_of(operands,
                             [&](const Tensor& x) { return x.dtype() == operands[0].dtype(); });
}

bool contains(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

/// A tensor with a label for each axis.
struct Labelled {
  Tensor tensor;
  std::string labels;

  int axis(char label) const { return static_cast<int>(labels.find(label)); }

  Shape sizes(const std::string& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(tensor.size(axis(label)));
    return shape;
  }

  Tensor arranged(const std::string& wanted) const {
    Axes order;
    for (const char label : wanted) order.push_back(axis(label));
    return permute(tensor, order);
  }

  /// Sums over the axes whose labels are not among `kept`.
  Labelled keeping(const std::string& kept) const {
    Axes summed;
    std::string rest;
    for (const char label : labels)
      contains(kept, label) ? rest.push_back(label) : summed.push_back(axis(label));
    return {summed.empty() ? tensor : sum(tensor, summed), rest};
  }

  /// Extracts the diagonal wherever a label occurs twice.
  Labelled without_repeats() const {
    Labelled x = *this;
    for (int later = tensor.rank() - 1; later > 0; --later) {
      const int first = axis(labels[later]);
      if (first == later) continue;
      Shape along(x.tensor.rank(), 1);
      along[first] = tensor.size(first);
      x.tensor = squeeze(gather(x.tensor, later, reshape(iota(along[first]), along)), later);
      x.labels.erase(later, 1);
    }
    return x;
  }
};

/// One batched matmul, which keeps the labels that are `needed` later.
Labelled contract(Labelled a, Labelled b, const std::string& needed) {
  a = a.keeping(needed + b.labels);
  b = b.keeping(needed + a.labels);
  std::string batch;
  std::string inner;
  std::string rows;
  std::string columns;
  for (const char label : a.labels) {
    std::string& shared = contains(needed, label) ? batch : inner;
    (contains(b.labels, label) ? shared : rows) += label;
  }
  for (const char label : b.labels) {
    if (!contains(a.labels, label)) columns += label;
  }
  const Shape outer = broadcast_shapes("einsum", a.sizes(batch), b.sizes(batch));
  const Shape summed = broadcast_shapes("einsum", a.sizes(inner), b.sizes(inner));
  const auto matrices = [&](const Labelled& x, const std::string& own) {
    const Tensor whole = broadcast_to(x.arranged(batch + own + inner),
                                      concat_shapes(concat_shapes(outer, x.sizes(own)), summed));
    return reshape(whole,
                   concat_shapes(outer, {element_count(x.sizes(own)), element_count(summed)}));
  };
  const Tensor left = matrices(a, rows);
  const Tensor right = transpose(matrices(b, columns));
  return {reshape(inner.empty() ? left * right : matmul(left, right),
                  concat_shapes(concat_shapes(outer, a.sizes(rows)), b.sizes(columns))),
          batch + rows + columns};
}

/// An equation that fits its operands. The axes of an ellipsis are labelled 1, 2, ... from its end.
class Equation {
 public:
  Equation(std::string_view text, const Tensors& operands) : text_(text), operands_(operands) {
    constexpr size_t kMaxOperands = 64;
    std::string plain(text);
    std::erase(plain, ' ');
    const size_t arrow = plain.find("->");
    const std::string left = plain.substr(0, arrow);
    require(operands.size() <= kMaxOperands, "there may be 64 operands");
    require(std::ranges::count(left, ',') + 1 == std::ssize(operands),
            "it needs one term for each operand");
    require(have_one_type(operands), "types differ; cast one operand");

    int64_t widest = 0;
    size_t start = 0;
    for (const Tensor& operand : operands) {
      const std::string term = left.substr(start, left.find(',', start) - start);
      start += term.size() + 1;
      const int64_t unnamed = operand.rank() - std::ssize(expanded(term, 0));
      add_term({operand, expanded(term, unnamed)});
      widest = std::max(widest, unnamed);
    }
    const std::string right =
        arrow == std::string::npos ? implied_result(left) : plain.substr(arrow + 2);
    require(widest == 0 || contains(right, '.'), "the result needs the '...' too");
    result = expanded(right, widest);
    for (const char label : result) {
      require(sizes_.contains(label) && std::ranges::count(result, label) == 1,
              "the result has a label that no operand has, or one twice");
    }
  }

  std::vector<Labelled> terms;
  std::string result;

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) refuse("einsum", fmt::format("'{}': {}: {}", text_, rule, listed(operands_)));
  }

  static bool is_letter(char c) { return (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z'); }

  /// Without an arrow, the result has the labels that occur once, in alphabetical order.
  static std::string implied_result(const std::string& left) {
    std::string right = "...";
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::ranges::count(left, label) == 1) right += label;
    }
    return right;
  }

  std::string expanded(std::string term, int64_t unnamed) const {
    const size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    require(std::ranges::all_of(term, is_letter), "a term is letters, and at most one '...'");
    for (char label = 1; dots != std::string::npos && label <= unnamed; ++label)
      term.insert(dots, 1, label);
    return term;
  }

  void add_term(const Labelled& term) {
    require(std::ssize(term.labels) == term.tensor.rank(),
            "a term must label each axis of its operand");
    for (int axis = 0; axis < term.tensor.rank(); ++axis) {
      const char label = term.labels[axis];
      const int64_t size = term.tensor.size(axis);
      int64_t& known = sizes_.try_emplace(label, 1).first->second;
      require(
          (known == 1 || size == 1 || size == known) && size == term.tensor.size(term.axis(label)),
          fmt::format("the sizes of '{}' differ", is_letter(label) ? std::string{label} : "..."));
      if (size != 1) known = size;
    }
    terms.push_back(term);
  }

  std::string_view text_;
  const Tensors& operands_;
  std::map<char, int64_t> sizes_;
};

}  // namespace

Tensor einsum(std::string_view equation, const Tensors& operands) {
  const Equation parsed(equation, operands);
  Labelled total = parsed.terms[0].without_repeats();
  for (auto next = parsed.terms.begin() + 1; next != parsed.terms.end(); ++next) {
    std::string needed = parsed.result;
    for (auto later = next + 1; later != parsed.terms.end(); ++later) needed += later->labels;
    total = contract(total, next->without_repeats(), needed);
  }
  return total.keeping(parsed.result).arranged(parsed.result);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Axes& a_axes, const Axes& b_axes) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (holds) return;
    refuse("tensordot", fmt::format("axes [{}] and [{}]: {}: {}", fmt::join(a_axes, ", "),
                                    fmt::join(b_axes, ", "), rule, listed({a, b})));
  };
  require(a_axes.size() == b_axes.size(), "they must come in pairs");
  require(a.dtype() == b.dtype(), "types differ; cast one operand");
  Labelled left{a};
  Labelled right{b};
  for (int axis = 0; axis < a.rank(); ++axis) left.labels += static_cast<char>('a' + axis);
  for (int axis = 0; axis < b.rank(); ++axis) right.labels += static_cast<char>('A' + axis);
  std::string result = left.labels + right.labels;
  for (size_t i = 0; i < a_axes.size(); ++i) {
    const char label = left.labels[resolve_axis("tensordot", a_axes[i], a.shape())];
    char& partner = right.labels[resolve_axis("tensordot", b_axes[i], b.shape())];
    require(a.size(a_axes[i]) == b.size(b_axes[i]), "their sizes differ");
    require(std::erase(result, label) + std::erase(result, partner) == 2, "one is named twice");
    partner = label;
  }
  return contract(left, right, result).tensor;
}

Tensor tensordot(const Tensor& a, const Tensor& b, int count) {
  if (count < 0 || count > std::min(a.rank(), b.rank()))
    refuse("tensordot", fmt::format("there are not {} axes to pair: {}", count, listed({a, b})));
  Axes last = all_axes(count);
  for (int& axis : last) axis -= count;
  return tensordot(a, b, last, all_axes(count));
}

Tensor khatri_rao(const Tensors& matrices) {
  const auto fits = [&](const Tensor& x) {
    return x.rank() == 2 && x.size(1) == matrices[0].size(1);
  };
  if (matrices.empty() || !std::ranges::all_of(matrices, fits) || !have_one_type(matrices)) {
    refuse("khatri_rao",
           "it takes matrices of one type and with as many columns: " + listed(matrices));
  }
  Tensor product = matrices[0];
  for (auto next = matrices.begin() + 1; next != matrices.end(); ++next)
    product =
        reshape(unsqueeze(product, 1) * *next, {product.size(0) * next->size(0), next->size(1)});
  return product;
}

}  // namespace tutti

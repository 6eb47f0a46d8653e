#include "io/onnx/import/node_view.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti::onnx_import {

NodeView::NodeView(const OnnxNode& node, const Scope& scope, Interpreter& interpreter)
    : node_(node), scope_(scope), interpreter_(interpreter), is_input_read_(node.inputs.size()) {}

void NodeView::fail(std::string_view problem) const { refuse(node_.type, problem); }

void NodeView::require(bool holds, std::string_view rule) const {
  if (!holds) fail(rule);
}

int64_t NodeView::modest(int64_t count) const {
  constexpr int64_t kLimit = 1 << 24;
  if (count < 0 || count > kLimit) {
    fail(fmt::format("it needs a table of {} entries, and the limit is {}", count, kLimit));
  }
  return count;
}

void NodeView::require_all_used(size_t made) const {
  for (const auto& [name, value] : node_.attributes) {
    if (!read_.contains(&value)) fail(fmt::format("the attribute '{}' is not supported", name));
  }
  for (size_t i = 0; i < input_count(); ++i) {
    if (has(i) && !is_input_read_[i]) fail(fmt::format("input {} is not supported", i));
  }
  for (size_t i = made; i < output_count(); ++i) {
    if (wants(i)) fail(fmt::format("output {} is not supported", i));
  }
}

OnnxValue NodeView::value(size_t input) {
  if (!has(input)) return {};
  is_input_read_[input] = true;
  return scope_[node_.inputs[input]].value;
}

Tensor NodeView::operator[](size_t input) {
  Tensor tensor = value(input).tensor;
  if (!tensor.defined()) fail(fmt::format("it needs a tensor as input {}", input));
  return tensor;
}

Tensor NodeView::ranked(size_t input, int rank) {
  Tensor tensor = (*this)[input];
  if (tensor.rank() != rank) {
    fail(fmt::format("input {} must have {} axes, and is {}", input, rank,
                     to_string(tensor.type())));
  }
  return tensor;
}

Tensors NodeView::tensors() {
  Tensors all;
  for (size_t i = 0; i < std::max<size_t>(input_count(), 1); ++i) all.push_back((*this)[i]);
  return all;
}

Tensors NodeView::sequence(size_t input) {
  const OnnxValue given = value(input);
  if (!given.sequence) fail(fmt::format("it needs a sequence as input {}", input));
  // Copying a handle is about so much cheaper than lowering an operator.
  interpreter_.spend(std::ssize(*given.sequence) / 256);
  return *given.sequence;
}

Variable NodeView::variable(size_t input) const {
  const Scope::Binding* binding = &scope_[node_.inputs.at(input)];
  if (const OnnxNode* maker = binding->maker;
      maker != nullptr && (maker->type == "Cast" || maker->type == "Identity")) {
    binding = &scope_[maker->inputs[0]];
  }
  return binding->variable;
}

Tensor NodeView::known(const Tensor& tensor, std::string_view what) const {
  if (!interpreter_.folder().can_fold(tensor)) {
    fail(
        fmt::format("{} depends on the data or on a trained weight, and training needs it to "
                    "follow from shapes and constants alone",
                    what));
  }
  modest(tensor.count());
  return interpreter_.folder().fold(tensor);
}

Tensor NodeView::known(size_t input) {
  const Tensor tensor = (*this)[input];
  return known(tensor, fmt::format("the input '{}'", node_.inputs[input]));
}

Shape NodeView::wide_integers(size_t input) {
  const Tensor data = known(input);
  if (is_floating(data.dtype())) fail(fmt::format("input {} must be integers", input));
  Shape numbers(data.count());
  for (size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = Scalar::load(data.dtype(), data.data() + (i * size_of(data.dtype()))).integer();
  }
  return numbers;
}

Shape NodeView::narrow(Shape numbers) const {
  for (const int64_t number : numbers) {
    if (number < -INT32_MAX || number > INT32_MAX) fail(fmt::format("{} is too large", number));
  }
  return numbers;
}

Shape NodeView::integers(size_t input) { return narrow(wide_integers(input)); }

int64_t NodeView::integer(size_t input) {
  const Shape numbers = integers(input);
  if (numbers.size() != 1) fail(fmt::format("input {} must be one number", input));
  return numbers[0];
}

std::vector<double> NodeView::reals(size_t input) { return known(input).values(); }

double NodeView::real(size_t input) {
  const std::vector<double> numbers = reals(input);
  if (numbers.size() != 1) fail(fmt::format("input {} must be one number", input));
  return numbers[0];
}

const Attribute* NodeView::find(std::string_view name) {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : *read_.insert(&found->second).first;
}

template <typename T>
T NodeView::attribute(std::string_view name, std::optional<T> fallback) {
  const Attribute* given = find(name);
  if (given == nullptr) {
    if (!fallback) fail(fmt::format("it needs the attribute '{}'", name));
    return std::move(*fallback);
  }
  if (const auto* other = std::get_if<Unsupported>(given)) {
    fail(fmt::format("'{}' is {}, which is not supported", name, other->what));
  }
  if (!std::holds_alternative<T>(*given))
    fail(fmt::format("the attribute '{}' has the wrong type", name));
  return std::get<T>(*given);
}

template int64_t NodeView::attribute(std::string_view, std::optional<int64_t>);
template double NodeView::attribute(std::string_view, std::optional<double>);
template std::string NodeView::attribute(std::string_view, std::optional<std::string>);
template Shape NodeView::attribute(std::string_view, std::optional<Shape>);
template std::vector<double> NodeView::attribute(std::string_view,
                                                 std::optional<std::vector<double>>);
template Names NodeView::attribute(std::string_view, std::optional<Names>);

int64_t NodeView::integer(std::string_view name, std::optional<int64_t> fallback) {
  return narrow({attribute(name, fallback)})[0];
}

bool NodeView::flag(std::string_view name, bool fallback) { return integer(name, fallback) != 0; }

Shape NodeView::integers(std::string_view name, std::optional<Shape> fallback) {
  return narrow(attribute(name, std::move(fallback)));
}

std::string NodeView::choice(std::string_view name, std::initializer_list<std::string_view> words) {
  auto word = attribute<std::string>(name, std::string(*words.begin()));
  if (std::ranges::find(words, word) == words.end()) {
    fail(fmt::format("'{}' is '{}', and only {} are supported", name, word,
                     fmt::join(words.begin(), words.end(), ", ")));
  }
  return word;
}

DType NodeView::dtype(std::string_view name, std::optional<DType> fallback) {
  return interpreter_.working_type(fallback && !has(name) ? *fallback
                                                          : dtype_of_code(integer(name)));
}

Tensor NodeView::tensor(std::string_view name) {
  const auto data = attribute<Tensor>(name);
  const Untraced now;
  return cast(data, interpreter_.working_type(data.dtype()));
}

int NodeView::axis(std::string_view name, std::optional<int64_t> fallback, const Tensor& x) {
  return resolve_axis(node_.type, static_cast<int>(integer(name, fallback)), x.shape());
}

std::optional<Shape> NodeView::moved_integers(std::string_view name, size_t input, int since) {
  if (opset() >= since) return has(input) ? std::optional(wide_integers(input)) : std::nullopt;
  return has(name) ? std::optional(attribute<Shape>(name)) : std::nullopt;
}

Axes NodeView::axes(const Shape& given, int rank) const {
  Axes result;
  for (const int64_t axis : given) {
    if (axis < -rank || axis >= rank) fail(fmt::format("there is no axis {} among {}", axis, rank));
    result.push_back(static_cast<int>(axis < 0 ? axis + rank : axis));
    if (std::ranges::count(result, result.back()) > 1)
      fail(fmt::format("axis {} is named twice", axis));
  }
  return result;
}

OnnxValues NodeView::run(std::string_view name, const OnnxValues& inputs) {
  const auto graph = attribute<std::shared_ptr<const OnnxGraph>>(name);
  interpreter_.spend(1 + (std::ssize(graph->initializers) + std::ssize(graph->outputs)) / 4);
  Scope inner = interpreter_.enter(*graph, inputs, &scope_);
  return interpreter_.finish(*graph, inner);
}

}  // namespace tutti::onnx_import

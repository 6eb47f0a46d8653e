#include "train/probes/probes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "autograd/model_source.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

/// The dataset's fields of one sample, each as a batch of one. Empty if it is a bad sample.
Tensors load_sample(const Pipeline& data, int64_t sample) {
  Tensors fields;
  std::vector<std::byte*> addresses;
  for (Field field : data.fields()) {
    field.type.shape.insert(field.type.shape.begin(), 1);
    addresses.push_back(fields.emplace_back(Tensor::empty(field.type)).data());
  }
  Pipeline::Scratch scratch = data.make_scratch();
  try {
    data.load_alone(sample, 0, std::span(addresses).first(data.dataset().fields().size()), scratch);
  } catch (const BadSample&) {
    return {};
  }
  return fields;
}

/// Gives faint parameters values of a usual size, as training will. A `draw` above 0 also changes
/// signs of those that train, which leaves a row of zeros for padding as it is.
class StandInValues final : public TraceHook {
 public:
  StandInValues(const FaintParameters& faint, Tensor draw)
      : faint_(faint), draw_(std::move(draw)) {}

  Tensor on_read(const Variable& variable, const Tensor& value) override {
    Tensor usual = of_usual_size(variable, value);
    if (!draw_.defined() || !faint_.trained.contains(variable)) return usual;
    const Tensor signs = sign(cos((cast(iota(value.count()), DType::float32) + 1) * draw_));
    return usual * cast(reshape(signs, value.shape()), value.dtype());
  }

 private:
  Tensor of_usual_size(const Variable& variable, const Tensor& value) const {
    const auto gain = faint_.gains.find(variable);
    Tensor scaled = gain != faint_.gains.end() ? value * gain->second : value;
    if (!faint_.zeros.contains(variable)) return scaled;
    const Tensor wave = sin(cast(iota(value.count()), DType::float32) + 1) * 0.05;
    return scaled + cast(reshape(wave, value.shape()), value.dtype());
  }

  const FaintParameters& faint_;
  Tensor draw_;
};

}  // namespace

Tensors load_samples(const Pipeline& data, int64_t most,
                     const std::function<Tensors(Tensors)>& edit) {
  std::vector<Tensors> columns(data.fields().size());
  const int64_t count = std::min(most, data.size());
  for (int64_t i = 0; i < count; ++i) {
    Tensors sample = load_sample(data, i * data.size() / count);
    if (edit && !sample.empty()) sample = edit(std::move(sample));
    for (size_t field = 0; field < sample.size(); ++field) columns[field].push_back(sample[field]);
  }
  Tensors batch;
  for (const Tensors& column : columns) {
    if (!column.empty()) batch.push_back(concat(column, 0));
  }
  return batch;
}

FaintParameters faint_parameters(const Module& model) {
  constexpr int64_t kMostElements = int64_t{1} << 20;
  constexpr int64_t kGlance = 8192;
  constexpr double kLeastGain = 2;
  constexpr double kUsualGate = 0.05;
  FaintParameters found;
  for (const Variable& parameter : model.parameters()) {
    const TensorType type = parameter.type();
    const int64_t count = type.count();
    if (!is_floating(type.dtype) || count == 0) continue;
    const bool is_large = count > kMostElements;
    if (is_large && parameter.is_frozen()) continue;
    if (!parameter.is_frozen() && count > 1 && !is_large) found.trained.insert(parameter);
    const auto mean_square = [&](int64_t elements) {
      const std::vector<double> values = parameter.lazy().read(0, elements).values();
      return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
             static_cast<double>(elements);
    };
    const double variance = mean_square(std::min(count, kGlance));
    if (variance == 0) {
      if (!parameter.is_frozen() && mean_square(std::min(count, kMostElements)) == 0)
        found.zeros.insert(parameter);
      continue;
    }
    if (is_large) continue;
    if (type.rank() > 1) {
      // The inputs may be on either side, and the larger fan gives the smaller gain.
      const auto fan = static_cast<double>(std::max(type.shape[0], count / type.shape[0]));
      const double gain = 1 / std::sqrt(fan * variance);
      if (gain > kLeastGain) found.gains.emplace(parameter, gain);
    } else if (const double gain = kUsualGate / std::sqrt(variance);
               gain > kLeastGain && !parameter.is_frozen()) {
      found.gains.emplace(parameter, gain);
    }
  }
  return found;
}

Tensors probe_with_draws(const ProbedOutput& output, const Tensors& fields,
                         const FaintParameters& faint, int64_t draws) {
  Tensors arguments;
  for (const size_t field : output.inputs) arguments.push_back(fields[field].clone());
  arguments.emplace_back();
  Compiled run(
      [&](const Tensors& x) {
        const RandomKey key(0);
        const StandInValues stand_ins(faint, draws > 0 ? x.back() : Tensor());
        return Tensors{output.model.call(Tensors(x.begin(), x.end() - 1)).at(output.index)};
      },
      cpu_backend(), {.streams_weights = true});
  try {
    Tensors outputs;
    for (int64_t draw = 0; draw <= draws; ++draw) {
      arguments.back() = Tensor::from<float>({}, {static_cast<float>(draw)});
      outputs.push_back(run(arguments)[0].clone());
    }
    return outputs;
  } catch (const Error&) {
    return {};
  }
}

Tensor probe_once(const ProbedOutput& output, const Tensors& fields, const FaintParameters& faint) {
  const Tensors outputs = probe_with_draws(output, fields, faint, 0);
  return outputs.empty() ? Tensor() : outputs[0];
}

Function with_usual_weights(const Module& model, Function function) {
  return [faint = faint_parameters(model), function = std::move(function)](const Tensors& x) {
    const StandInValues stand_ins(faint, Tensor());
    return function(x);
  };
}

Graph trace_on(Module& model, const Tensors& fields, const std::vector<size_t>& inputs) {
  TensorTypes types;
  for (const size_t field : inputs) types.push_back(fields[field].type());
  return trace(
      [&](const Tensors& x) {
        const RandomKey key(0);
        return model.call(x);
      },
      types);
}

Tensors load_examples(const Pipeline& data, const std::vector<size_t>& fields) {
  constexpr int64_t kMostBytes = int64_t{1} << 26;
  int64_t bytes = 1;
  for (const Field& field : data.fields()) bytes += static_cast<int64_t>(field.type.bytes());
  const Tensors batch = load_samples(data, std::clamp<int64_t>(kMostBytes / bytes, 2, 64));
  Tensors chosen;
  for (const size_t field : fields) {
    if (!batch.empty()) chosen.push_back(batch[field]);
  }
  return chosen;
}

bool differ(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return true;
  const auto largest = [](const Tensor& x) { return max(abs(x)).item().real(); };
  const Tensor wide = cast(a, DType::float32);
  return largest(wide - cast(b, DType::float32)) > 1e-4 * largest(wide);
}

bool has_unshifted_labels(const ProbedOutput& output, const Pipeline& data, int64_t ignored) {
  Module& model = output.model;
  const std::vector<size_t>& inputs = output.inputs;
  constexpr int64_t kSamples = 16;
  const Fields& fields = data.fields();
  const Field& target = fields.back();
  const auto is_like_target = [&](size_t field) {
    return is_integer(fields[field].type.dtype) && fields[field].type.shape == target.type.shape &&
           fields[field].name.find("mask") == std::string::npos;
  };
  const auto ids = std::ranges::find_if(inputs, is_like_target);
  if (target.role != Field::Role::target || !is_integer(target.type.dtype) ||
      target.type.rank() != 1 || target.type.shape[0] < 2 || ids == inputs.end()) {
    return false;
  }
  Tensors varied;
  bool would_change = false;
  const int64_t count = std::min(kSamples, data.size());
  for (int64_t i = 0; i < count; ++i) {
    const Tensors sample = load_sample(data, i * data.size() / count);
    if (sample.empty()) continue;
    const std::vector<double> tokens = sample[*ids].values();
    const std::vector<double> labels = sample.back().values();
    for (size_t t = 0; t < tokens.size(); ++t) {
      if (labels[t] == static_cast<double>(ignored)) continue;
      if (labels[t] != tokens[t]) return false;
      would_change = would_change || (t > 0 && tokens[t] != tokens[t - 1]);
    }
    if (varied.empty() || tokens.front() != tokens.back()) varied = sample;
  }
  if (!would_change) return false;
  // It is causal if the first prediction stays when all later tokens change.
  const FaintParameters faint = faint_parameters(model);
  const Tensor before = probe_once(output, varied, faint);
  varied[*ids] = concat({slice(varied[*ids], 1, 0, 1), flip(slice(varied[*ids], 1, 0, -1), 1)}, 1);
  const Tensor after = probe_once(output, varied, faint);
  if (!before.defined() || before.rank() != 3) return false;
  const int axis = before.size(1) == target.type.shape[0] ? 1 : 2;
  return !differ(select(before, axis, 0), select(after, axis, 0));
}

bool has_one_hot_targets(const Pipeline& data) {
  constexpr int64_t kSamples = 256;
  const Dataset& dataset = data.dataset();
  const Field& field = dataset.fields().back();
  if (field.role != Field::Role::target || field.type.rank() != 1 || field.is_padded ||
      field.type.count() < 2)
    return false;
  const Tensor target = Tensor::empty(field.type);
  const int64_t count = std::min(kSamples, dataset.size());
  for (int64_t i = 0; i < count; ++i) {
    if (!read_if_valid(dataset, i * dataset.size() / count, dataset.fields().size() - 1,
                       target.data()))
      continue;
    const std::vector<double> row = target.values();
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    if (std::ranges::min(row) < 0 || std::abs(total - 1) > 1e-3) return false;
  }
  return true;
}

void require_one_rescaling(const Module& model, const Pipeline& data, const Setting& blamed) {
  const auto scales = [](const Setting& step) { return step["name"].is(kToTensor); };
  if (data.version() == 1 || std::ranges::none_of(data.steps().items(), scales) ||
      !model.source().rescales_levels())
    return;
  const auto states_scale = [](const Setting& step) {
    if (!step["name"].is("normalize")) return false;
    const Setting& given = step["std"];
    const double deviation = (given.items().empty() ? given : given.items()[0]).real();
    return deviation < 0.02 || deviation == 1;
  };
  if (std::ranges::any_of(data.steps().items(), states_scale)) return;
  blamed.reject(
      "the model scales levels of 0 to 255 down or subtracts their mean, and would be "
      "given pixels that are scaled down already; normalise them with {name: normalize, mean: 0, "
      "std: 0.00392157} for levels of 0 to 255, or with a std of 1 to keep 0 to 1");
}

}  // namespace tutti

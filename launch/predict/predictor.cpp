#include "launch/predict/predictor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "core/graph/context.h"
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

/// For each of a model's inputs, the field of its name, or else that of its place.
std::vector<size_t> bind_inputs(const std::vector<onnx_import::Port>& ports, const Fields& fields) {
  std::vector<size_t> bound;
  for (const onnx_import::Port& port : ports) {
    const auto named = std::ranges::find(fields, port.name, &Field::name);
    const size_t field = named != fields.end() ? named - fields.begin() : bound.size();
    Shape shape = field < fields.size() ? fields[field].type.shape : Shape();
    shape.insert(shape.begin(), 1);
    if (field >= fields.size() || !port.admits(shape)) {
      throw InputError(fmt::format("the model's input '{}' is {}, but these samples are ({})",
                                   port.name, to_string(port), to_string(fields)));
    }
    bound.push_back(field);
  }
  return bound;
}

bool takes_any_length(const std::vector<onnx_import::Port>& ports) {
  return std::ranges::all_of(ports, [](const onnx_import::Port& port) {
    return !port.shape ||
           (port.shape->size() > 1 && !std::holds_alternative<int64_t>((*port.shape)[1]));
  });
}

TensorTypes types_of_fields(const Fields& fields, const std::vector<size_t>& chosen) {
  TensorTypes types;
  for (const size_t field : chosen) types.push_back(fields[field].type);
  return types;
}

std::optional<int> axis_of_cropped_map(const Reading& reading, const Preparation& preparation,
                                       const Pipeline& data) {
  if (!preparation.map_height_axis || reading.kind() == Reading::Kind::mask ||
      !SlidingWindows::are_needed(data))
    return std::nullopt;
  const Shape& shape = reading.shape();
  const Region crop = raster_of(data.fields().front()).region;
  const auto rank = static_cast<int>(shape.size());
  // The result may have a last axis of one channel that the target lacks, or the reverse.
  for (const int axis : {rank + *preparation.map_height_axis, rank - 2, rank - 3}) {
    if (axis >= 0 && axis + 1 < rank && shape[axis] == crop.height && shape[axis + 1] == crop.width)
      return axis;
  }
  return std::nullopt;
}

/// Each rank makes a text for each step. They reach rank 0's sink by step, and then by rank.
void in_order(int64_t steps, Communicator& communicator,
              const std::function<std::string(int64_t)>& text_of, const Sink& sink) {
  const int64_t round = communicator.size() > 1 ? 16 : 1;
  for (int64_t first = 0; first < steps; first += round) {
    std::string own;
    together(communicator, [&] {
      for (int64_t step = first; step < std::min(first + round, steps); ++step) {
        const std::string text = text_of(step);
        const size_t size = text.size();
        own.append(reinterpret_cast<const char*>(&size), sizeof size).append(text);
      }
    });
    const std::vector<std::string> all = all_gather(communicator, own);
    std::vector<std::string_view> rests(all.begin(), all.end());
    while (communicator.rank() == 0 && !rests[0].empty()) {
      for (std::string_view& rest : rests) {
        size_t size = 0;
        std::memcpy(&size, rest.data(), sizeof size);
        sink(rest.substr(sizeof size, size));
        rest.remove_prefix(sizeof size + size);
      }
    }
  }
}

}  // namespace

Predictor::Predictor(onnx_import::OnnxModel file, const Setting& model_settings,
                     const Preparation& preparation, const Setting& loss, Pipeline data,
                     const RecordWriter::Form& form, Backend& backend)
    : data_(std::move(data)),
      backend_(backend),
      bound_(bind_inputs(file.graph.inputs, data_.fields())),
      takes_any_length_(takes_any_length(file.graph.inputs)),
      model_(std::move(file), model_settings, types_of_fields(data_.fields(), bound_)),
      reading_(model_, types_of_fields(data_.fields(), bound_), preparation, loss),
      map_axis_(axis_of_cropped_map(reading_, preparation, data_)),
      writer_(reading_, data_.dataset(), whole_shape(), form),
      infer_(
          [this](const Tensors& inputs) {
            const RandomKey key(0);
            return Tensors{reading_.finish(model_.call(inputs))};
          },
          backend) {
  model_.move_to(backend);
}

void Predictor::predict_batch(const Batch& batch, const Sampler& sampler, int64_t step,
                              const Visitor& visit) {
  if (batch.size == 0) return;
  Tensors inputs;
  for (const size_t field : bound_) inputs.push_back(batch.inputs[field].to(backend_));
  const Tensor results = infer_(inputs)[0].to(cpu_backend());
  const Shape shape(results.shape().begin() + 1, results.shape().end());
  const int64_t count = element_count(shape);
  for (int64_t i = 0; i < batch.size; ++i) {
    if (batch.weights.elements<float>()[i] > 0)
      visit(sampler.sample(step, batch.first_sample + i),
            results.elements<float>().subspan(i * count, count), shape);
  }
}

void Predictor::predict_windows(const SlidingWindows& image, int64_t batch_size,
                                const Visitor& visit) {
  const Sampler sampler({.samples = image.windows().size(), .batch_size = batch_size});
  Loader loader(image.windows(), sampler, {});
  for (int64_t step = 0; step < sampler.steps_per_epoch(); ++step)
    predict_batch(loader.next(), sampler, step, visit);
}

/// Labels every pixel of an image, whatever part of it the transforms would keep.
std::string Predictor::predict_mask(int64_t sample, int64_t batch_size) {
  const SlidingWindows image(data_, sample);
  std::vector<int64_t> labels(element_count(image.shape()));
  const auto enter = [&](int64_t window, std::span<const float> result, const Shape& shape) {
    reading_.require_probabilities(result, {});
    const std::vector<int64_t> own = reading_.likeliest(result);
    image.for_each_pixel(window, shape[0], shape[1],
                         [&](int64_t pixel, int64_t place) { labels[pixel] = own[place]; });
  };
  predict_windows(image, batch_size, enter);
  std::string text;
  writer_.append_mask(sample, labels, image.shape(), text);
  return text;
}

Shape Predictor::whole_shape() const {
  Shape shape = reading_.shape();
  if (!map_axis_) return shape;
  const Region image = raster_of(data_.source()).region;
  shape[*map_axis_] = image.height;
  shape[*map_axis_ + 1] = image.width;
  return shape;
}

/// The same for numbers, which are [planes, height, width, channels].
std::string Predictor::predict_map(int64_t sample, int64_t batch_size) {
  const SlidingWindows image(data_, sample);
  const Shape whole = whole_shape();
  const int axis = map_axis_.value();
  const int64_t planes = element_count(Shape(whole.begin(), whole.begin() + axis));
  const int64_t channels = element_count(Shape(whole.begin() + axis + 2, whole.end()));
  std::vector<float> map(element_count(whole));
  const auto enter = [&](int64_t window, std::span<const float> result, const Shape& shape) {
    image.for_each_pixel(window, shape[axis], shape[axis + 1], [&](int64_t pixel, int64_t place) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        std::copy_n(&result[(plane * std::ssize(result) / planes) + (place * channels)], channels,
                    &map[(plane * std::ssize(map) / planes) + (pixel * channels)]);
      }
    });
  };
  predict_windows(image, batch_size, enter);
  std::string text;
  writer_.append(sample, map, whole, text);
  return text;
}

std::vector<std::string> Predictor::run(std::optional<int64_t> batch_size, bool skips,
                                        Communicator& communicator, const Sink& sink) {
  const Field& input = data_.source();
  const bool is_light =
      input.type.rank() <= 1 && is_floating(input.type.dtype) && input.type.count() <= 4096;
  const int64_t own_size = batch_size.value_or(is_light ? 512 : 32);
  const int ranks = communicator.size();
  std::vector<std::string> faults;
  const auto unless_bad = [&](int64_t sample, const auto& predict) {
    try {
      predict();
    } catch (const BadSample& fault) {
      faults.push_back(fmt::format("{}: {}", data_.dataset().locate(sample, 0), fault.what()));
      if (!skips) throw BadSample(faults.back());
    }
  };
  if (map_axis_ || (SlidingWindows::suit(data_) && reading_.kind() == Reading::Kind::mask)) {
    const auto record_of = [&](int64_t step) {
      const int64_t sample = (step * ranks) + communicator.rank();
      std::string text;
      if (sample >= data_.size()) return text;
      unless_bad(sample, [&] {
        text = map_axis_ ? predict_map(sample, own_size) : predict_mask(sample, own_size);
      });
      return text;
    };
    in_order(ceil_div(data_.size(), ranks), communicator, record_of, sink);
    return faults;
  }
  const Sampler sampler({.samples = data_.size(), .batch_size = own_size * ranks},
                        takes_any_length_ ? data_.padded_lengths() : std::vector<int32_t>());
  Loader loader(data_, sampler, {.shard = {communicator.rank(), ranks}, .workers = 2}, backend_);
  const auto records_of = [&](int64_t step) {
    std::string text;
    predict_batch(loader.next(), sampler, step,
                  [&](int64_t sample, std::span<const float> result, const Shape& shape) {
                    unless_bad(sample, [&] { writer_.append(sample, result, shape, text); });
                  });
    return text;
  };
  in_order(sampler.steps_per_epoch(), communicator, records_of, sink);
  for (const auto& [sample, fault] : data_.skipped()) faults.push_back(fault);
  return faults;
}

}  // namespace tutti

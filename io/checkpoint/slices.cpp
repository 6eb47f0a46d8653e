#include "io/checkpoint/slices.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/base/error.h"

namespace tutti {
namespace {

/// The slices are in order.
LazyTensor joined_tensor(TensorSlices slices) {
  const TensorType type{slices[0].elements.dtype(), slices[0].whole};
  const auto parts = std::make_shared<const TensorSlices>(std::move(slices));
  const auto end_of = [](const TensorSlice& own) { return own.first + own.elements.count(); };
  return {
      type, [parts, end_of](int64_t first, int64_t count, std::byte* out) {
        for (auto part = std::ranges::upper_bound(*parts, first, {}, end_of); count > 0; ++part) {
          if (part == parts->end() || part->first > first) {
            throw InputError(
                fmt::format("the checkpoint lacks element {} of '{}'", first, parts->front().name));
          }
          const int64_t taken = std::min(count, end_of(*part) - first);
          part->elements.read(first - part->first, taken, out);
          first += taken;
          count -= taken;
          out += taken * size_of(part->elements.dtype());
        }
      }};
}

}  // namespace

Safetensors as_safetensors(const TensorSlices& slices) {
  Safetensors file;
  for (const auto& [name, whole, first, elements] : slices) {
    if (elements.count() == element_count(whole)) {
      file.tensors[name] = elements.part(0, whole);
    } else if (elements.count() > 0) {
      file.tensors[fmt::format("{}[{}]", name, first)] = elements.part(0, {elements.count()});
      file.metadata[name] = nlohmann::json(whole).dump();
    }
  }
  return file;
}

TensorSlices slices_in(const Safetensors& file) {
  TensorSlices slices;
  for (const auto& [key, tensor] : file.tensors) {
    const size_t bracket = key.rfind('[');
    const auto shape = file.metadata.find(key.substr(0, bracket));
    if (shape == file.metadata.end()) {
      slices.push_back({key, tensor.shape(), 0, tensor});
    } else {
      slices.push_back({shape->first, nlohmann::json::parse(shape->second).get<Shape>(),
                        std::stoll(key.substr(bracket + 1)), tensor});
    }
  }
  return slices;
}

LazyTensors joined(TensorSlices slices) {
  std::map<std::string, TensorSlices> by_name;
  for (TensorSlice& slice : slices) by_name[slice.name].push_back(std::move(slice));
  LazyTensors tensors;
  for (auto& [name, parts] : by_name) {
    std::ranges::sort(parts, {}, &TensorSlice::first);
    tensors[name] = joined_tensor(std::move(parts));
  }
  return tensors;
}

}  // namespace tutti

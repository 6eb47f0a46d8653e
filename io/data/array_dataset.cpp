#include "io/data/array_dataset.h"

#include <fmt/format.h>

#include <cstring>

#include "core/error.h"
#include "io/checksum.h"

namespace tutti {
namespace {

// Checkpoints hold fingerprints, so changing these would stop every earlier run from resuming.
constexpr size_t kHashedWhole = size_t{64} << 20;
constexpr size_t kProbes = 256;
constexpr size_t kProbeBytes = size_t{64} << 10;

/// All the bytes, or evenly spaced stretches from the first byte to the last.
void add_probes(std::string_view bytes, std::vector<std::string_view>& pieces) {
  if (bytes.size() <= kHashedWhole) return pieces.push_back(bytes);
  for (size_t i = 0; i < kProbes; ++i) {
    pieces.push_back(bytes.substr((bytes.size() - kProbeBytes) * i / (kProbes - 1), kProbeBytes));
  }
}

}  // namespace

void ArrayDataset::add(Field field, const Setting& file, const Reader& reader) {
  const std::filesystem::path path = file.path();
  Array array;
  try {
    array = reader(path);
  } catch (const IoError& error) {
    file.reject(fmt::format("{}; check the path", error.what()));
  } catch (const Error& error) {
    file.reject(fmt::format("{}: {}", path.string(), error.what()));
  }
  const Shape& shape = array.type.shape;
  if (shape.empty() || array.type.count() == 0) {
    file.reject(fmt::format("{} has no samples: its shape is {}, and the first axis counts them",
                            path.string(), to_string(shape)));
  }
  if (!columns_.empty() && shape.front() != size_) {
    file.reject(fmt::format("{} has {} samples, but {} has {}; name files that belong together",
                            path.string(), shape.front(), columns_.front().path.string(), size_));
  }
  size_ = shape.front();
  field.type = {array.type.dtype, Shape(shape.begin() + 1, shape.end())};
  columns_.push_back({.path = path, .bytes = array.bytes, .sample_bytes = field.type.bytes()});
  fields_.push_back(std::move(field));
}

void ArrayDataset::read(int64_t sample, size_t field, std::byte* out) const {
  const Column& column = columns_[field];
  std::memcpy(out, column.bytes.memory.get() + (sample * column.sample_bytes), column.sample_bytes);
}

std::string ArrayDataset::fingerprint() const {
  const std::string outline = to_string(fields_);
  std::vector<std::string_view> pieces = {outline};
  for (const Column& column : columns_) add_probes(column.bytes.view(), pieces);
  return fmt::format("{} samples, {:016x}", size_, checksum(pieces));
}

std::string ArrayDataset::locate(int64_t sample, size_t field) const {
  return fmt::format("{}, sample {}", columns_[field].path.string(), sample);
}

}  // namespace tutti

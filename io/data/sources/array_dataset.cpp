#include "io/data/sources/array_dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "io/data/sources/file_set.h"

namespace tutti {

void ArrayDataset::add(Field field, const Setting& file, const Reader& reader) {
  const std::filesystem::path path = file.path();
  StoredArray array;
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
                            path.string(), shape.front(), columns_.front().file.path.string(),
                            size_));
  }
  size_ = shape.front();
  field.type = {array.type.dtype, Shape(shape.begin() + 1, shape.end())};
  columns_.push_back({{path, array.bytes, array.is_cut}, field.type.bytes()});
  if (std::ranges::count(paths_, path) == 0) paths_.push_back(path);
  fields_.push_back(std::move(field));
}

void ArrayDataset::read(int64_t sample, size_t field, std::byte* out) const {
  const Column& column = columns_[field];
  std::memcpy(out, column.file.bytes.memory.get() + (sample * column.sample_bytes),
              column.sample_bytes);
  column.file.require_whole();
}

FileList ArrayDataset::files() const {
  return {std::ssize(paths_), [this](int64_t file) { return paths_[file]; }};
}

std::string ArrayDataset::fingerprint() const {
  std::vector<std::string_view> contents;
  for (const Column& column : columns_) contents.push_back(column.file.bytes.view());
  return fmt::format("{} samples, {:016x}", size_, probe_checksum(to_string(fields_), contents));
}

std::string ArrayDataset::locate(int64_t sample, size_t field) const {
  return fmt::format("{}, sample {}", columns_[field].file.path.string(), sample);
}

}  // namespace tutti

#include "io/data/sources/array_dataset.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/error.h"
#include "core/base/scalar.h"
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
  if (!columns_.empty() && shape.front() != stored_) {
    file.reject(fmt::format("{} has {} samples, but {} has {}; name files that belong together",
                            path.string(), shape.front(), columns_.front().file.path.string(),
                            stored_));
  }
  stored_ = shape.front();
  field.type = {array.type.dtype, Shape(shape.begin() + 1, shape.end())};
  columns_.push_back({{path, array.bytes, array.is_cut}, field.type.bytes()});
  if (std::ranges::count(paths_, path) == 0) paths_.push_back(path);
  fields_.push_back(std::move(field));
}

bool ArrayDataset::lacks_target(int64_t row) const {
  for (size_t field = 0; field < fields_.size(); ++field) {
    if (fields_[field].role != Field::Role::target) continue;
    const Column& column = columns_[field];
    const DType dtype = fields_[field].type.dtype;
    const auto* first = reinterpret_cast<const std::byte*>(column.file.bytes.memory.get()) +
                        (row * column.sample_bytes);
    for (size_t offset = 0; offset < column.sample_bytes; offset += size_of(dtype)) {
      if (!std::isnan(Scalar::load(dtype, first + offset).real())) return false;
    }
  }
  return true;
}

std::vector<int64_t> ArrayDataset::unlabelled_rows() const {
  std::vector<int64_t> rows;
  if (fields_.back().role != Field::Role::target || !is_floating(fields_.back().type.dtype))
    return rows;
  for (int64_t row = 0; row < stored_; ++row) {
    if (lacks_target(row)) rows.push_back(row);
  }
  return rows;
}

void ArrayDataset::leave_out_unlabelled(const std::vector<int64_t>& rows) {
  const std::string file = columns_.back().file.path;
  if (std::ssize(rows) == stored_) throw InputError(fmt::format("{}: every target is NaN", file));
  for (const int64_t row : rows) {
    kept_before_gaps_.push_back(row - std::ssize(kept_before_gaps_));
    tally(remarks_, "rows left out for lack of a target", fmt::format("{}, sample {}", file, row));
  }
}

int64_t ArrayDataset::row_of(int64_t sample) const {
  return sample + (std::ranges::upper_bound(kept_before_gaps_, sample) - kept_before_gaps_.begin());
}

void ArrayDataset::read(int64_t sample, size_t field, std::byte* out) const {
  const Column& column = columns_[field];
  std::memcpy(out, column.file.bytes.memory.get() + (row_of(sample) * column.sample_bytes),
              column.sample_bytes);
  column.file.require_whole();
}

FileList ArrayDataset::files() const {
  return {std::ssize(paths_), [this](int64_t file) { return paths_[file]; }};
}

std::string ArrayDataset::fingerprint() const {
  std::vector<std::string_view> contents;
  for (const Column& column : columns_) contents.push_back(column.file.bytes.view());
  return fmt::format("{} samples, {:016x}", size(), probe_checksum(to_string(fields_), contents));
}

std::string ArrayDataset::locate(int64_t sample, size_t field) const {
  return fmt::format("{}, sample {}", columns_[field].file.path.string(), row_of(sample));
}

}  // namespace tutti

#pragma once

// The dataset behind the formats that store whole arrays, such as `npy`, `npz` and `idx`.

#include <filesystem>
#include <functional>
#include <vector>

#include "io/data/dataset/dataset.h"
#include "io/files/mapped_file.h"

namespace tutti {

/// Row-major elements in this machine's byte order, mapped or in memory, and not always aligned.
struct StoredArray {
  TensorType type;
  SharedBytes bytes;
  std::shared_ptr<const std::atomic<bool>> is_cut;  ///< See `MappedFile`.
};

/// A dataset with one array for each field, whose first axis counts the samples.
class ArrayDataset : public Dataset {
 public:
  using Reader = std::function<StoredArray(const std::filesystem::path&)>;

  /// Adds the field in the file that a setting names. `field` gets its type from the array. Any
  /// `Error` from `reader`, and a number of samples unlike the other fields', rejects the setting.
  void add(Field field, const Setting& file, const Reader& reader);

  int64_t size() const override { return size_; }
  const Fields& fields() const override { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const override;
  std::string fingerprint() const override;
  std::string locate(int64_t sample, size_t field) const override;
  FileList files() const override;

 private:
  struct Column {
    MappedFile file;  ///< With the bytes of the elements.
    size_t sample_bytes;
  };

  int64_t size_ = 0;
  Fields fields_;
  std::vector<Column> columns_;
  std::vector<std::filesystem::path> paths_;  ///< Each once.
};

}  // namespace tutti

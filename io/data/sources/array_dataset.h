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
  /// The rows whose targets are all NaN.
  std::vector<int64_t> unlabelled_rows() const;
  /// Throws an `InputError` if that leaves no sample.
  void leave_out_unlabelled(const std::vector<int64_t>& rows);

  int64_t size() const override { return stored_ - std::ssize(kept_before_gaps_); }
  const Fields& fields() const override { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const override;
  std::string fingerprint() const override;
  std::string locate(int64_t sample, size_t field) const override;
  FileList files() const override;
  Remarks remarks() const override { return remarks_; }

 private:
  struct Column {
    MappedFile file;  ///< With the bytes of the elements.
    size_t sample_bytes;
  };

  /// A sample's place in the arrays.
  int64_t row_of(int64_t sample) const;
  bool lacks_target(int64_t row) const;

  int64_t stored_ = 0;
  /// For each row that is left out, how many samples come before it.
  std::vector<int64_t> kept_before_gaps_;
  Remarks remarks_;
  Fields fields_;
  std::vector<Column> columns_;
  std::vector<std::filesystem::path> paths_;  ///< Each once.
};

}  // namespace tutti

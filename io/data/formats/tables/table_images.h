#pragma once

// The images that a table's column names or holds.

#include <functional>

#include "io/data/formats/images/image_dataset.h"

namespace tutti {

/// The file that a cell names below a folder, where it may leave out the extension and have
/// Windows's separators. Its path is relative to that folder. Throws a `BadSample` if there is
/// none.
std::filesystem::path find_image(const std::filesystem::path& root, std::string_view cell);

/// The folder, from a table's own, in which a cell names an image: for train.csv that is train/,
/// train_images/, its own folder, or else any other up to two deep. Throws an `InputError` if two
/// others have it.
std::optional<std::filesystem::path> find_image_folder(const std::filesystem::path& table,
                                                       std::string_view cell);

/// Surveys and decodes them as the formats of images do.
class TableImages final : public ImageDataset {
 public:
  using Reader = std::function<std::string(int64_t sample, int64_t limit)>;

  /// The table must outlive it.
  TableImages(const Dataset& table, Reader reader, const Setting& settings, const Opening& opening)
      : table_(table), reader_(std::move(reader)) {
    describe_images(settings, opening);
  }

  int64_t size() const override { return table_.size(); }
  std::string fingerprint() const override { return table_.fingerprint(); }
  std::string locate(int64_t sample, size_t field) const override {
    return table_.locate(sample, field);
  }

 private:
  std::string image_file(int64_t sample, int64_t limit) const override {
    return reader_(sample, limit);
  }

  const Dataset& table_;
  Reader reader_;
};

}  // namespace tutti

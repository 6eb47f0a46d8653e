#pragma once

// What the formats of JPEG and PNG images share.

#include <filesystem>
#include <memory>

#include "io/data/dataset.h"

namespace tutti {

/// The key `channels`.
Option channels_option();

/// A dataset whose first field is an image file.
class ImageDataset : public Dataset {
 public:
  const Fields& fields() const final { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const final;

 protected:
  virtual void read_target(int64_t sample, std::byte* out) const;
  /// Sets the first field from the training set's, or else from a few samples' headers.
  void describe_images(const Setting& settings, const Opening& opening);
  void set_image_shape(const Shape& shape);
  void add_target(Field target) { fields_.push_back(std::move(target)); }

 private:
  Fields fields_;
};

/// Whether a file's name is that of an image, even of a kind that is then refused.
bool has_image_extension(const std::filesystem::path& path);
/// Whether a name is one that an operating system or a tool keeps for itself, such as `.DS_Store`.
bool is_hidden(const std::filesystem::path& name);
/// Throws a `BadSample` if a file of so many bytes is past the limit for an image.
void check_image_bytes(int64_t bytes);

/// Image files, and those in folders, without labels and with the channels of `shape`.
std::shared_ptr<const Dataset> open_image_files(const std::vector<std::filesystem::path>& paths,
                                                const Shape& shape);

}  // namespace tutti

#pragma once

// What the formats of image files share.

#include <filesystem>
#include <memory>

#include "io/data/dataset/dataset.h"

namespace tutti {

/// The keys `channels` and `alpha`, after some others.
Options with_image_options(Options options);

/// A dataset whose first field is an image file.
class ImageDataset : public Dataset {
 public:
  const Fields& fields() const final { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const final;
  Image image(int64_t sample, size_t field) const override;

 protected:
  /// At least the first `limit` bytes of a sample's image, or all that it has.
  virtual std::string image_file(int64_t sample, int64_t limit) const = 0;
  virtual void read_target(int64_t sample, std::byte* out) const;
  /// Sets the first field, and how it is decoded: as in training, or else by the images' headers.
  void describe_images(const Setting& settings, const Opening& opening);
  void describe_images(const Preparation& preparation);
  void add_target(Field target) { fields_.push_back(std::move(target)); }

 private:
  Shape common_size() const;
  Index survey_headers(bool asks_for_colour) const;

  Fields fields_;
  Decoding decoding_;
};

/// Reads no more of an image than its header needs. `start` gives at least so many of its bytes.
Image::Header read_header(const std::function<std::string(int64_t limit)>& start);

/// Whether a file's name is that of an image, even of a kind that is then refused.
bool has_image_extension(const std::filesystem::path& path);
/// Whether a name is one that an operating system or a tool keeps for itself, such as `.DS_Store`.
bool is_hidden(const std::filesystem::path& name);
/// Throws a `BadSample` if a file of so many bytes is past the limit for an image.
void check_image_bytes(int64_t bytes);

/// Image files, and those in folders, without labels and decoded as a model's were.
std::shared_ptr<const Dataset> open_image_files(const std::vector<std::filesystem::path>& paths,
                                                const Preparation& preparation);

}  // namespace tutti

// The format of MNIST and its kin: two zero bytes, a type code, the rank, each size as a big-endian
// 32-bit number, and then the elements.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/base/error.h"
#include "io/data/dataset/dataset_views.h"
#include "io/data/formats/built_in.h"
#include "io/data/sources/array_dataset.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr uint8_t kUnsignedByte = 0x08;
constexpr size_t kMaxBytes = size_t{4} << 30;
constexpr const char* kCutShort = "the file is cut short; copy or download it again";

/// A file that may be compressed with gzip.
class GzipStream {
 public:
  explicit GzipStream(const fs::path& path)
      : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (file_ == nullptr) throw_io_error("open", path, {errno, std::generic_category()});
    gzbuffer(file_.get(), 1U << 17);
  }

  void read(void* out, size_t bytes) {
    if (read_up_to(out, bytes) < bytes) throw InputError(kCutShort);
  }

  /// Reading to the end also makes zlib verify the checksum there.
  bool is_at_end() {
    char byte = 0;
    return read_up_to(&byte, 1) == 0;
  }

 private:
  size_t read_up_to(void* out, size_t bytes) {
    const size_t count = gzfread(out, 1, bytes, file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) throw_io_error("read", path_, {errno, std::generic_category()});
    if (status == Z_BUF_ERROR) throw InputError(kCutShort);
    if (status != Z_OK) throw InputError("its gzip data is damaged; copy or download it again");
    return count;
  }

  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

StoredArray read_idx(const fs::path& path) {
  GzipStream stream(path);
  std::array<uint8_t, 4> magic{};
  stream.read(magic.data(), magic.size());
  if (magic[0] != 0 || magic[1] != 0) throw InputError("this is not an IDX file; check 'format'");
  if (magic[2] != kUnsignedByte) {
    throw InputError(fmt::format(
        "its type code is {:#04x}, and only unsigned bytes (0x08) are read; convert it to .npy",
        magic[2]));
  }
  TensorType type = {DType::uint8, Shape(magic[3])};
  for (int64_t& size : type.shape) {
    uint32_t big_endian = 0;
    stream.read(&big_endian, sizeof big_endian);
    size = ntohl(big_endian);
  }
  if (type.bytes() > kMaxBytes) {
    throw InputError(
        fmt::format("its shape is {}, and an IDX file may hold at most {} GiB; convert it to .npy",
                    to_string(type.shape), kMaxBytes >> 30));
  }
  SharedBytes bytes = make_bytes(type.bytes(), [&](char* out) { stream.read(out, type.bytes()); });
  if (!stream.is_at_end()) {
    throw InputError(fmt::format("the file is longer than its shape {} says; copy it again",
                                 to_string(type.shape)));
  }
  return {std::move(type), std::move(bytes)};
}

[[noreturn]] void throw_wrong_rank(const StoredArray& array, std::string_view expected) {
  throw InputError(fmt::format("its shape is {}, not {}; are 'inputs' and 'targets' swapped?",
                               to_string(array.type.shape), expected));
}

StoredArray read_images(const fs::path& path) {
  StoredArray images = read_idx(path);
  if (images.type.rank() == 3) images.type.shape.push_back(1);
  if (images.type.rank() != 4) throw_wrong_rank(images, "[N, H, W] or [N, H, W, C] as images have");
  return images;
}

StoredArray read_labels(const fs::path& path) {
  const StoredArray narrow = read_idx(path);
  if (narrow.type.rank() != 1) throw_wrong_rank(narrow, "[N] as labels have");
  const TensorType type = {DType::int64, narrow.type.shape};
  return {type, make_bytes(type.bytes(), [&](char* out) {
            std::ranges::transform(narrow.bytes.view(), reinterpret_cast<int64_t*>(out),
                                   [](char label) { return static_cast<uint8_t>(label); });
          })};
}

/// Images of one thing on a dark background, as a segmentation task.
class Masked final : public DatasetView {
 public:
  Masked(std::shared_ptr<const Dataset> images, int64_t threshold)
      : DatasetView(std::move(images)), threshold_(threshold) {
    const Shape& image = field(0).type.shape;
    field(1).type.shape = {image[0], image[1]};
    field(1).is_mask = true;
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    if (field == 0) return source().read(sample, 0, out);
    int64_t label = 0;
    source().read(sample, 1, reinterpret_cast<std::byte*>(&label));
    // The mask is eight times the size of its image, so it can grow over it from the far end.
    source().read(sample, 0, out);
    for (int64_t i = fields()[1].type.count() - 1; i >= 0; --i) {
      const int64_t value = std::to_integer<int64_t>(out[i]) > threshold_ ? label + 1 : 0;
      std::memcpy(out + (i * sizeof value), &value, sizeof value);
    }
  }

  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    for (size_t field = 0; field < out.size(); ++field) {
      if (out[field] != nullptr) read(sample, field, out[field]);
    }
  }

 private:
  int64_t threshold_;
};

std::unique_ptr<Dataset> open_idx(const Setting& settings, const Opening& /*opening*/) {
  auto dataset = std::make_unique<ArrayDataset>();
  dataset->add({.name = "input", .is_pixels = true}, settings["inputs"], read_images);
  if (!settings["targets"].is_null())
    dataset->add({.name = "target", .role = Field::Role::target}, settings["targets"], read_labels);
  const Setting& threshold = settings["mask_threshold"];
  if (threshold.is_null()) return dataset;
  if (settings["targets"].is_null() || dataset->fields()[0].type.shape.back() != 1)
    threshold.reject("it needs grey images and their 'targets'");
  return std::make_unique<Masked>(std::move(dataset), threshold.integer());
}

}  // namespace

void add_idx_format(DataFormats& formats) {
  formats.add({.name = "idx",
               .help = "Images and labels in the format of MNIST, plain or compressed with gzip.",
               .options = {option::path("inputs", "The images."),
                           option::path("targets", "A label for each image.").defaults_to(nullptr),
                           option::integer("mask_threshold",
                                           "Makes each target a mask: the label plus 1 where a "
                                           "pixel is brighter than this, and 0 elsewhere.")
                               .defaults_to(nullptr)
                               .at_least(0)
                               .below(255)}},
              open_idx);
}

}  // namespace tutti

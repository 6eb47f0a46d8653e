#include "io/data/idx.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/error.h"
#include "io/data/array_dataset.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr uint8_t kUnsignedByte = 0x08;
constexpr size_t kMaxBytes = size_t{4} << 30;
constexpr const char* kCutShort = "the file is cut short; copy or download it again";

/// A file that may be compressed with gzip.
class Stream {
 public:
  explicit Stream(const fs::path& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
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

Array read_idx(const fs::path& path) {
  Stream stream(path);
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

[[noreturn]] void throw_wrong_rank(const Array& array, std::string_view expected) {
  throw InputError(fmt::format("its shape is {}, not {}; are 'inputs' and 'targets' swapped?",
                               to_string(array.type.shape), expected));
}

Array read_images(const fs::path& path) {
  Array images = read_idx(path);
  if (images.type.rank() == 3) images.type.shape.push_back(1);
  if (images.type.rank() != 4) throw_wrong_rank(images, "[N, H, W] or [N, H, W, C] as images have");
  return images;
}

Array read_labels(const fs::path& path) {
  const Array narrow = read_idx(path);
  if (narrow.type.rank() != 1) throw_wrong_rank(narrow, "[N] as labels have");
  const TensorType type = {DType::int64, narrow.type.shape};
  return {type, make_bytes(type.bytes(), [&](char* out) {
            std::ranges::transform(narrow.bytes.view(), reinterpret_cast<int64_t*>(out),
                                   [](char label) { return static_cast<uint8_t>(label); });
          })};
}

}  // namespace

void add_idx_format(Registry<Dataset>& formats) {
  formats.add({.name = "idx",
               .help = "Images and labels in the format of MNIST, plain or compressed with gzip.",
               .options = {option::path("inputs", "The images."),
                           option::path("targets", "A label for each image.")}},
              [](const Setting& settings) {
                auto dataset = std::make_unique<ArrayDataset>();
                dataset->add({.name = "input", .is_pixels = true}, settings["inputs"], read_images);
                dataset->add({.name = "target", .role = Field::Role::target}, settings["targets"],
                             read_labels);
                return dataset;
              });
}

}  // namespace tutti

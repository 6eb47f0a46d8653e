// Windows bitmaps without compression: 1, 4 or 8 bits with a palette, or 16, 24 or 32 in colour.

#include <algorithm>
#include <array>
#include <bit>

#include "core/base/error.h"
#include "io/data/image/channels.h"
#include "io/data/image/codecs.h"

namespace tutti {
namespace {

class BmpReader {
 public:
  explicit BmpReader(std::string_view file) : file_(file) {
    constexpr size_t kFileHeaderBytes = 14;
    constexpr uint32_t kBitFields = 3;
    const uint32_t header_bytes = number(kFileHeaderBytes, 4);
    const uint32_t compression = number(30, 4);
    if (header_bytes < 40 || (compression != 0 && compression != kBitFields))
      throw BadSample("this BMP image is compressed, or of OS/2's kind; convert it to PNG");
    if (width_ < 1 || rows_ == 0 || (bits_ != 24 && (!std::has_single_bit(bits_) || bits_ > 32)))
      throw BadSample("the BMP data is damaged (its size or its depth makes no sense)");
    if (bits_ == 16) masks_ = {0x7C00, 0x3E0, 0x1F, 0};
    for (size_t c = 0; compression == kBitFields && c < (header_bytes >= 56 ? 4 : 3); ++c)
      masks_[c] = number(54 + (4 * c), 4);
    const uint32_t most = bits_ <= 8 ? 1U << bits_ : 0;
    const uint32_t listed = number(46, 4);
    for (size_t i = 0; i < (listed > 0 ? std::min(listed, most) : most); ++i)
      palette_.push_back(number(kFileHeaderBytes + header_bytes + (4 * i), 3));
  }

  Image::Header header() const {
    return {.height = std::abs(rows_),
            .width = width_,
            .is_grey = bits_ <= 8 && is_grey_palette(palette_),
            .bits = static_cast<int>(std::min(bits_, 8U)),
            .has_alpha = masks_[3] != 0,
            .palette = palette_};
  }

  Bitmap decode(Levels levels, const Decoding& decoding) const {
    const int64_t height = std::abs(rows_);
    const int64_t row_bytes = ((width_ * bits_) + 31) / 32 * 4;
    const size_t first = number(10, 4);
    number(first + (row_bytes * height) - 1, 1);
    const int64_t channels = bits_ <= 8 ? 1 : masks_[3] != 0 && !decoding.ignores_alpha ? 4 : 3;
    Bitmap bitmap{
        {0, 0, height, width_}, channels, std::vector<uint8_t>(height * width_ * channels)};
    uint8_t* out = bitmap.pixels.data();
    for (int64_t y = 0; y < height; ++y) {
      const size_t row = first + (row_bytes * (rows_ > 0 ? height - 1 - y : y));
      for (int64_t bit = 0; bit < width_ * bits_; bit += bits_) {
        const uint32_t pixel = number(row + (bit / 8), (bits_ + 7) / 8);
        if (bits_ <= 8) *out++ = (pixel >> (8 - bits_ - (bit % 8))) & ((1U << bits_) - 1);
        for (int64_t c = 0; bits_ > 8 && c < channels; ++c) *out++ = level(pixel, masks_[c]);
      }
    }
    return bits_ > 8 || levels == Levels::as_stored ? bitmap : through_palette(bitmap, palette_);
  }

 private:
  uint32_t number(size_t offset, size_t bytes) const {
    if (offset + bytes > file_.size())
      throw BadSample("the BMP data is cut short; copy or download it again");
    uint32_t value = 0;
    while (bytes-- > 0) value = (value << 8) | static_cast<uint8_t>(file_[offset + bytes]);
    return value;
  }

  static uint8_t level(uint32_t pixel, uint32_t mask) {
    return mask == 0 ? 0 : uint64_t{pixel & mask} * 255 / mask;
  }

  std::string_view file_;
  int64_t width_ = static_cast<int32_t>(number(18, 4));
  int64_t rows_ = static_cast<int32_t>(number(22, 4));  ///< Negative if the top one comes first.
  uint32_t bits_ = number(28, 2);
  std::array<uint32_t, 4> masks_{0xFF0000, 0xFF00, 0xFF, 0};
  std::vector<uint32_t> palette_;
};

}  // namespace

Image::Header bmp_header(std::string_view start) { return BmpReader(start).header(); }

Bitmap decode_bmp(std::string_view file, Levels levels, const Decoding& decoding) {
  return BmpReader(file).decode(levels, decoding);
}

}  // namespace tutti

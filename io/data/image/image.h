#pragma once

// Lazy decoding of JPEG, PNG, WebP, TIFF and BMP images and segmentation masks, for the image
// formats and the pipeline.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/image/framing.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Decoded pixels of a part of an image, row by row, with the channels together.
struct Bitmap {
  Region region;
  int64_t channels = 1;
  std::vector<uint8_t> pixels;
  int bits = 8;  ///< Of a level: 8, or 16 in this machine's byte order.

  size_t level_count() const { return pixels.size() / (bits / 8); }
  /// Calls `work` with all the levels, as a span of uint8_t or of uint16_t.
  void visit(const auto& work) const {
    if (bits == 8) return work(std::span(pixels));
    work(std::span(reinterpret_cast<const uint16_t*>(pixels.data()), level_count()));
  }
};

/// How an image file becomes pixels.
struct Decoding {
  /// Whether transparent pixels keep their stored colours, and do not show a background.
  bool ignores_alpha = false;
  /// Whether damage is passed over where a decoder can go on, as under `Preparation::version` 1.
  bool is_lenient = false;
};

/// An image that is decoded only when its pixels are needed, and then only as far as they are.
/// Every fault is a `BadSample`, which leaves naming the file to the caller.
class Image {
 public:
  static constexpr int64_t kMaxPixels = int64_t{1} << 27;
  static constexpr int64_t kMaxFileBytes = int64_t{1} << 28;
  static constexpr size_t kSignatureBytes = 18;  ///< Enough for `recognizes`.

  struct Header {
    int64_t height = 0;  ///< As stored.
    int64_t width = 0;
    bool is_grey = false;
    int orientation = 1;     ///< As EXIF numbers them, from 1 to 8.
    int bits = 8;            ///< Of a stored level, from 1 to 16.
    bool has_alpha = false;  ///< As a channel of its own.
    bool is_lossy = false;
    std::vector<uint32_t> palette;  ///< As 0xRRGGBB, if it has one.
    size_t data_offset = 0;         ///< Where the compressed pixels begin.
  };

  /// Reads the header of a file, and looks for any end marker.
  explicit Image(std::string file, const Decoding& decoding = {});
  explicit Image(Bitmap whole);
  /// Whether a file that begins so is of one of those kinds.
  static bool recognizes(std::string_view start);
  /// The header of a file that begins so.
  static Header header_of(std::string_view start);

  const Header& header() const { return header_; }
  bool is_grey() const { return header_.is_grey; }
  bool is_jpeg() const { return file_.starts_with('\xFF'); }
  /// In the place of the file's own.
  void set_orientation(int orientation) { header_.orientation = orientation; }
  /// The whole image, upright.
  Framing framing() const;
  /// Writes [height, width, channels], in grey for 1 channel and as RGB for 3.
  void render(const Framing& framing, int64_t channels, uint8_t* out) const;
  /// The same from 0 to 1, with all the bits that the file has.
  void render(const Framing& framing, int64_t channels, float* out) const;
  /// The image upright, as the numbers that it stores: grey levels, or indices into its palette.
  Bitmap labels() const;
  /// A file's image upright, in RGB of 8 bits. What is wholly transparent is black, which
  /// `are_classes` refuses if visible pixels are too.
  Bitmap colours(bool are_classes = false) const;
  /// The image upright, as 1 where it is above a level and 0 elsewhere. White is 255 at any depth,
  /// but a palette of colours, and 16 bits that stay below 256, count as the labels that they are.
  Bitmap above(int64_t level) const;

 private:
  /// At least what a framing shows, at 1 / `shrink` of its size.
  Bitmap decode(const Framing& framing, int64_t channels, int most_bits, int& shrink) const;
  Bitmap upright(Bitmap mask) const;
  Bitmap as_mask(const Bitmap& stored) const;

  std::string file_;
  Decoding decoding_;
  Bitmap decoded_;  ///< If there is no file.
  Header header_;
};

}  // namespace tutti
#pragma GCC visibility pop

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/image/framing.h"

namespace tutti {

/// Decoded pixels of a part of an image, row by row, with the channels together.
struct Bitmap {
  Region region;
  int64_t channels = 1;
  std::vector<uint8_t> pixels;
};

/// An image that is decoded only when its pixels are needed, and then only as far as they are.
/// Every fault is a `BadSample`, which leaves naming the file to the caller.
class Image {
 public:
  static constexpr int64_t kMaxPixels = int64_t{1} << 27;
  static constexpr int64_t kMaxFileBytes = int64_t{1} << 28;

  struct Header {
    int64_t height = 0;  ///< As stored.
    int64_t width = 0;
    bool is_grey = false;
    int orientation = 1;  ///< As EXIF numbers them, from 1 to 8.
  };

  /// Reads the header of a JPEG or PNG file.
  explicit Image(std::string file);
  explicit Image(Bitmap whole);
  /// Whether a file that begins so is of one of those kinds.
  static bool recognizes(std::string_view start);

  bool is_grey() const { return header_.is_grey; }
  /// The whole image, upright.
  Framing framing() const;
  /// Writes uint8 [height, width, channels], in grey for 1 channel and as RGB for 3.
  void render(const Framing& framing, int64_t channels, uint8_t* out) const;
  /// The image upright, as the numbers that it stores: grey levels, or places in its palette.
  Bitmap labels() const;

 private:
  bool is_jpeg() const { return file_.starts_with('\xFF'); }

  std::string file_;
  Bitmap decoded_;  ///< If there is no file.
  Header header_;
};

}  // namespace tutti

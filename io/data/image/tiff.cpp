// Grey, palette and RGB images are read as they are stored, so that they keep their depth and a
// mask its labels. libtiff converts the other colour spaces to RGB.

#include <fmt/core.h>
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "core/base/error.h"
#include "io/data/image/channels.h"
#include "io/data/image/codecs.h"

namespace tutti {
namespace {

class TiffReader {
 public:
  explicit TiffReader(std::string_view file) : file_(file) {
    const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(
        TIFFOpenOptionsAlloc(), TIFFOpenOptionsFree);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), Image::kMaxPixels * 8);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), keep_message, &fault_);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), keep_read_error, &fault_);
    tiff_.reset(TIFFClientOpenExt(
        "image", "rm", this, read, read, seek, [](thandle_t) { return 0; },
        [](thandle_t own) -> toff_t { return static_cast<TiffReader*>(own)->file_.size(); },
        nullptr, nullptr, options.get()));
    check(tiff_ != nullptr && fault_.empty());
    photometric_ = tag<uint16_t>(TIFFTAG_PHOTOMETRIC);
    bits_ = tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    bands_ = tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    require_one_picture();
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  Image::Header header() const {
    const std::vector<uint32_t> colours = palette();
    const int orientation = tag<uint16_t>(TIFFTAG_ORIENTATION);
    const int compression = tag<uint16_t>(TIFFTAG_COMPRESSION);
    return {.height = tag<uint32_t>(TIFFTAG_IMAGELENGTH),
            .width = tag<uint32_t>(TIFFTAG_IMAGEWIDTH),
            .is_grey = bands_ < 3 && is_grey_palette(colours),
            .orientation = std::clamp(orientation, 1, 8),
            .bits = bits_,
            .has_alpha = is_plain() && bands_ % 2 == 0,
            .is_lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG,
            .palette = colours};
  }

  Bitmap decode(Levels levels, const Decoding& decoding) {
    Bitmap bitmap = is_plain() ? stored_levels() : converted();
    if (decoding.ignores_alpha || !is_plain()) bitmap = without_alpha(std::move(bitmap));
    if (levels == Levels::as_stored) return bitmap;
    if (photometric_ == PHOTOMETRIC_PALETTE) return through_palette(bitmap, palette());
    for (uint8_t& byte : bitmap.pixels) {
      if (bits_ < 8) byte = byte * 255 / ((1 << bits_) - 1);
      if (photometric_ == PHOTOMETRIC_MINISWHITE) byte = ~byte;
    }
    return levels == Levels::colours ? in_bytes(std::move(bitmap)) : bitmap;
  }

 private:
  static int keep_message(TIFF* /*tiff*/, void* text, const char* /*part*/, const char* format,
                          va_list values) {
    std::array<char, 200> message{};
    std::vsnprintf(message.data(), message.size(), format, values);
    *static_cast<std::string*>(text) = message.data();
    return 1;
  }

  /// libtiff only warns of a tag that is cut off, and then guesses, even a palette.
  static int keep_read_error(TIFF* tiff, void* text, const char* part, const char* format,
                             va_list values) {
    return std::string_view(format).starts_with("IO error")
               ? keep_message(tiff, text, part, format, values)
               : 1;
  }

  static tmsize_t read(thandle_t handle, void* out, tmsize_t size) {
    TiffReader& own = *static_cast<TiffReader*>(handle);
    const size_t count =
        own.file_.copy(static_cast<char*>(out), size, std::min(own.position_, own.file_.size()));
    own.position_ += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    TiffReader& own = *static_cast<TiffReader*>(handle);
    return own.position_ = offset + (from == SEEK_CUR   ? own.position_
                                     : from == SEEK_END ? own.file_.size()
                                                        : 0);
  }

  void check(bool has_worked) const {
    if (!has_worked)
      throw BadSample(fmt::format("the TIFF data is damaged or cut short ({})", fault_));
  }

  template <typename T>
  T tag(ttag_t name) const {
    T value{};
    TIFFGetFieldDefaulted(tiff_.get(), name, &value);
    return value;
  }

  bool is_plain() const { return photometric_ <= PHOTOMETRIC_PALETTE; }

  void require_one_picture() {
    constexpr const char* kRemedy = "save the images as a NumPy array, or masks as PNG";
    if (tag<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT || !std::has_single_bit(bits_) ||
        bits_ > 16)
      throw BadSample(fmt::format(
          "this TIFF image holds floats, signed numbers or other than 1 to 16 bits; {}", kRemedy));
    // libtiff converts these for a display that is not sRGB.
    if (photometric_ == PHOTOMETRIC_CIELAB || photometric_ == PHOTOMETRIC_ICCLAB ||
        photometric_ == PHOTOMETRIC_ITULAB)
      throw BadSample("this TIFF image is in the LAB colour space; save it as RGB");
    uint16_t extras = 0;
    uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &extras, &kinds);
    const int colours = photometric_ == PHOTOMETRIC_RGB ? 3 : 1;
    const bool has_alpha = extras == 1 && kinds[0] != EXTRASAMPLE_UNSPECIFIED &&
                           (colours == 3 || photometric_ == PHOTOMETRIC_MINISBLACK);
    if (is_plain() && bands_ != colours + (has_alpha ? 1 : 0))
      throw BadSample(fmt::format(
          "this TIFF image has {} bands, which are not colours and alpha; {}", bands_, kRemedy));
    if (TIFFLastDirectory(tiff_.get()) != 0) return;
    check(TIFFReadDirectory(tiff_.get()) != 0);
    if ((tag<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) == 0)
      throw BadSample("this TIFF file has several pages; save each as a file of its own");
    check(TIFFSetDirectory(tiff_.get(), 0) != 0);
  }

  std::vector<uint32_t> palette() const {
    std::array<uint16_t*, 3> levels{};
    if (photometric_ != PHOTOMETRIC_PALETTE) return {};
    check(bits_ <= 8 &&
          TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, levels.data(), &levels[1], &levels[2]) != 0);
    std::vector<uint32_t> colours(size_t{1} << bits_);
    for (size_t i = 0; i < colours.size(); ++i)
      colours[i] = packed_colour(levels[0][i] >> 8, levels[1][i] >> 8, levels[2][i] >> 8);
    return colours;
  }

  /// A strip is a tile as wide as the image. Each band may have tiles of its own.
  Bitmap stored_levels() {
    TIFF* tiff = tiff_.get();
    const Image::Header size = header();
    const bool is_tiled = TIFFIsTiled(tiff) != 0;
    const int64_t planes =
        tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE ? bands_ : 1;
    const int64_t rows = tag<uint32_t>(is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    const int64_t columns = is_tiled ? tag<uint32_t>(TIFFTAG_TILEWIDTH) : size.width;
    const tmsize_t tile_bytes = is_tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
    const tmsize_t row_bytes = is_tiled ? TIFFTileRowSize(tiff) : TIFFScanlineSize(tiff);
    check(rows > 0 && columns > 0 && tile_bytes > 0 && tile_bytes <= Image::kMaxPixels * 8);
    const int level_bytes = bits_ > 8 ? 2 : 1;
    Bitmap bitmap{{0, 0, size.height, size.width},
                  bands_,
                  std::vector<uint8_t>(size.height * size.width * bands_ * level_bytes),
                  8 * level_bytes};
    std::vector<uint8_t> tile(tile_bytes);
    const auto decode_tile = is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
    for (int64_t number = 0, plane = 0; plane < planes; ++plane) {
      for (int64_t top = 0; top < size.height; top += rows) {
        for (int64_t left = 0; left < size.width; left += columns) {
          const int64_t height = std::min(rows, size.height - top);
          check(decode_tile(tiff, number++, tile.data(), tile_bytes) >= height * row_bytes);
          for (int64_t y = 0; y < height; ++y) {
            unpack_row(
                &tile[y * row_bytes], std::min(columns, size.width - left) * bands_ / planes,
                &bitmap
                     .pixels[(((((top + y) * size.width) + left) * bands_) + plane) * level_bytes],
                planes);
          }
        }
      }
    }
    return bitmap;
  }

  void unpack_row(const uint8_t* row, int64_t levels, uint8_t* out, int64_t stride) const {
    for (int64_t i = 0; i < levels; ++i) {
      if (bits_ > 8) {
        std::memcpy(out + (2 * i * stride), row + (2 * i), 2);
      } else {
        out[i * stride] =
            (row[i * bits_ / 8] >> (8 - bits_ - (i * bits_ % 8))) & ((1 << bits_) - 1);
      }
    }
  }

  Bitmap converted() {
    const Image::Header size = header();
    std::vector<uint32_t> pixels(size.height * size.width);
    check(TIFFReadRGBAImageOriented(tiff_.get(), size.width, size.height, pixels.data(),
                                    size.orientation, 1) != 0);
    const auto* bytes = reinterpret_cast<const uint8_t*>(pixels.data());
    return {{0, 0, size.height, size.width}, 4, {bytes, bytes + (4 * pixels.size())}};
  }

  std::string_view file_;
  size_t position_ = 0;
  std::string fault_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_{nullptr, TIFFClose};
  uint16_t photometric_;
  uint16_t bits_;
  uint16_t bands_;
};

}  // namespace

Image::Header tiff_header(std::string_view start) { return TiffReader(start).header(); }

Bitmap decode_tiff(std::string_view file, Levels levels, const Decoding& decoding) {
  return TiffReader(file).decode(levels, decoding);
}

}  // namespace tutti

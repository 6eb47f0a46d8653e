#include <fmt/core.h>
#include <png.h>

#include <algorithm>
#include <cstring>

#include "core/base/error.h"
#include "io/data/image/channels.h"
#include "io/data/image/codecs.h"

namespace tutti {
namespace {

/// libpng leaves its error handler by `longjmp` or, as here, by an exception.
class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : size_(file.size()),
        rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail,
                                    [](png_structp, png_const_charp /*warning*/) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &rest_, take);
    // Texts and colour profiles are compressed, and nothing here needs them.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Image::Header header() {
    png_read_info(png_, info_);
    Image::Header header{png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                         (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0};
    header.bits = png_get_bit_depth(png_, info_);
    header.has_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0;
    header.palette = colour_palette();
    header.data_offset = size_ - rest_.size();
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      header.orientation =
          exif_orientation(std::string("Exif\0\0", 6).append(reinterpret_cast<char*>(exif), size));
    }
    return header;
  }

  Bitmap decode(Levels levels, const Decoding& decoding) {
    const Image::Header size = header();
    levels == Levels::as_stored ? png_set_packing(png_) : png_set_expand(png_);
    levels == Levels::colours ? png_set_scale_16(png_) : png_set_swap(png_);
    if (decoding.ignores_alpha) png_set_strip_alpha(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    Bitmap bitmap{{0, 0, size.height, size.width}, png_get_channels(png_, info_)};
    const size_t row_bytes = png_get_rowbytes(png_, info_);
    bitmap.pixels.resize(row_bytes * size.height);
    std::vector<png_bytep> rows(size.height);
    for (size_t y = 0; y < rows.size(); ++y) rows[y] = &bitmap.pixels[y * row_bytes];
    png_read_image(png_, rows.data());
    if (!decoding.is_lenient) png_read_end(png_, nullptr);
    bitmap.bits = png_get_bit_depth(png_, info_);
    return bitmap;
  }

 private:
  [[noreturn]] static void fail(png_structp /*png*/, png_const_charp message) {
    throw BadSample(fmt::format("the PNG data is damaged ({})", message));
  }

  static void take(png_structp png, png_bytep out, size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (size > rest.size()) throw BadSample("the PNG data is cut short; copy or download it again");
    std::memcpy(out, rest.data(), size);
    rest.remove_prefix(size);
  }

  std::vector<uint32_t> colour_palette() const {
    png_colorp colours = nullptr;
    int count = 0;
    if (png_get_color_type(png_, info_) != PNG_COLOR_TYPE_PALETTE) return {};
    png_get_PLTE(png_, info_, &colours, &count);
    std::vector<uint32_t> palette;
    for (const auto& [red, green, blue] : std::span(colours, count))
      palette.push_back(packed_colour(red, green, blue));
    return palette;
  }

  size_t size_;
  std::string_view rest_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Image::Header png_header(std::string_view start) { return PngReader(start).header(); }

Bitmap decode_png(std::string_view file, Levels levels, const Decoding& decoding) {
  return PngReader(file).decode(levels, decoding);
}

}  // namespace tutti

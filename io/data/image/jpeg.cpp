#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>

// These need <cstdio> before them, and must come in this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "core/base/error.h"
#include "io/data/image/codecs.h"

namespace tutti {
namespace {

/// Each scan of a progressive file is a pass over the whole image. Encoders write about ten.
constexpr int kMaxScans = 256;
constexpr const char* kCutShort = "the JPEG data is cut short; copy or download it again";

/// libjpeg leaves its error handler by `longjmp` or, as here, by an exception.
class Decompressor : public jpeg_decompress_struct {
 public:
  explicit Decompressor(const Decoding& decoding = {})
      : jpeg_decompress_struct(), is_lenient_(decoding.is_lenient) {
    err = jpeg_std_error(&errors_);
    errors_.error_exit = [](j_common_ptr state) {
      std::array<char, JMSG_LENGTH_MAX> message{};
      state->err->format_message(state, message.data());
      throw BadSample(fmt::format("the JPEG data is damaged ({})", message.data()));
    };
    // After these warnings libjpeg makes up pixels. The others are of harmless flaws, which many
    // photos have.
    errors_.emit_message = [](j_common_ptr state, int /*level*/) {
      const int code = state->err->msg_code;
      if (code == JWRN_JPEG_EOF) throw BadSample(kCutShort);
      if (static_cast<Decompressor*>(reinterpret_cast<j_decompress_ptr>(state))->is_lenient_)
        return;
      if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        state->err->error_exit(state);
    };
    monitor_.progress_monitor = [](j_common_ptr state) {
      if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > kMaxScans)
        throw BadSample(fmt::format("a JPEG image may have at most {} scans", kMaxScans));
    };
    jpeg_create_decompress(this);
    progress = &monitor_;
  }
  ~Decompressor() { jpeg_destroy_decompress(this); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  void read_header(std::string_view file) {
    jpeg_mem_src(this, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(this, TRUE);
  }

 private:
  bool is_lenient_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr monitor_{};
};

/// CMYK values are stored inverted, as Photoshop began and every encoder since has done.
void cmyk_to_rgb(Bitmap& bitmap) {
  std::vector<uint8_t>& pixels = bitmap.pixels;
  const size_t area = pixels.size() / 4;
  for (size_t i = 0; i < area; ++i) {
    const int white = pixels[(4 * i) + 3];
    for (size_t c = 0; c < 3; ++c)
      pixels[(3 * i) + c] = ((pixels[(4 * i) + c] * white) + 127) / 255;
  }
  pixels.resize(3 * area);
  bitmap.channels = 3;
}

}  // namespace

Image::Header jpeg_header(std::string_view start) {
  Decompressor jpeg;
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg.read_header(start);
  Image::Header header{jpeg.image_height, jpeg.image_width, jpeg.num_components == 1};
  header.data_offset = start.size() - jpeg.src->bytes_in_buffer;
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!data.starts_with("Exif")) continue;
    header.orientation = exif_orientation(data);
    break;
  }
  return header;
}

Bitmap decode_jpeg(std::string_view file, const Region& region, int shrink, int64_t channels,
                   const Decoding& decoding) {
  Decompressor jpeg(decoding);
  jpeg.read_header(file);
  const bool has_inks = jpeg.out_color_space == JCS_CMYK;
  if (!has_inks) jpeg.out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg.scale_denom = shrink;
  jpeg_start_decompress(&jpeg);

  // Colour is stored at half the resolution, so the region's edge takes some from beyond it.
  constexpr int64_t kMargin = 4;
  auto left = static_cast<JDIMENSION>(std::max<int64_t>(region.left - kMargin, 0));
  auto width = static_cast<JDIMENSION>(
      std::min<int64_t>(region.left + region.width + kMargin, jpeg.output_width) - left);
  jpeg_crop_scanline(&jpeg, &left, &width);
  Bitmap bitmap{{region.top, left, region.height, width}, jpeg.output_components};
  const size_t row_bytes = size_t{width} * bitmap.channels;
  bitmap.pixels.resize(row_bytes * region.height);
  if (region.top > 0) jpeg_skip_scanlines(&jpeg, region.top);

  std::vector<JSAMPROW> rows(region.height);
  for (size_t y = 0; y < rows.size(); ++y) rows[y] = &bitmap.pixels[y * row_bytes];
  for (size_t y = 0; y < rows.size();) {
    const size_t count = jpeg_read_scanlines(&jpeg, &rows[y], rows.size() - y);
    if (count == 0) throw BadSample(kCutShort);
    y += count;
  }
  if (has_inks) cmyk_to_rgb(bitmap);
  return bitmap;
}

}  // namespace tutti

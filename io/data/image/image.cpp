#include "io/data/image/image.h"

#include <fmt/core.h>
#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "io/data/dataset.h"
#include "io/data/image/codecs.h"
#include "io/data/image/render.h"

namespace tutti {
namespace {

[[noreturn]] void refuse_kind(std::string_view file) {
  struct Kind {
    size_t offset;
    std::string_view mark;
    std::string_view name;
  };
  constexpr auto kOthers = std::to_array<Kind>({{8, "WEBP", "WebP"},
                                                {0, "GIF8", "GIF"},
                                                {0, "BM", "BMP"},
                                                {0, "II*", "TIFF"},
                                                {0, {"MM\0*", 4}, "TIFF"},
                                                {4, "ftyp", "HEIF or AVIF"}});
  if (file.empty()) throw BadSample("the file is empty");
  for (const auto& [offset, mark, name] : kOthers) {
    if (file.substr(std::min(offset, file.size())).starts_with(mark))
      throw BadSample(fmt::format("this is a {} image; convert it to JPEG or PNG", name));
  }
  throw BadSample("this is neither a JPEG nor a PNG image");
}

/// Grey is weighed as in ITU-R BT.601, which JPEG and Pillow follow too.
Bitmap with_channels(Bitmap bitmap, int64_t channels) {
  if (bitmap.channels == channels) return bitmap;
  const int64_t area = bitmap.region.height * bitmap.region.width;
  std::vector<uint8_t> converted(area * channels);
  for (int64_t i = 0; i < area; ++i) {
    const uint8_t* in = &bitmap.pixels[i * bitmap.channels];
    if (channels == 1) {
      converted[i] = ((in[0] * 19595) + (in[1] * 38470) + (in[2] * 7471) + 0x8000) >> 16;
    } else {
      std::fill_n(&converted[i * channels], channels, *in);
    }
  }
  return {bitmap.region, channels, std::move(converted)};
}

Raster raster_of(const Bitmap& bitmap, int shrink = 1) {
  return {.data = reinterpret_cast<const std::byte*>(bitmap.pixels.data()),
          .region = bitmap.region,
          .channels = bitmap.channels,
          .shrink = shrink};
}

}  // namespace

int exif_orientation(std::string_view exif) {
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  if (data == nullptr) return 1;
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

bool Image::recognizes(std::string_view start) {
  return start.starts_with("\xFF\xD8\xFF") || start.starts_with("\x89PNG");
}

Image::Image(std::string file) : file_(std::move(file)) {
  if (!recognizes(file_)) refuse_kind(file_);
  header_ = is_jpeg() ? jpeg_header(file_) : png_header(file_);
  if (header_.height * header_.width > kMaxPixels) {
    throw BadSample(fmt::format("it claims to be {}x{}, and an image may have at most {} pixels",
                                header_.height, header_.width, kMaxPixels));
  }
}

Image::Image(Bitmap whole)
    : decoded_(std::move(whole)),
      header_{decoded_.region.height, decoded_.region.width, decoded_.channels == 1} {}

Framing Image::framing() const {
  Framing framing(header_.height, header_.width);
  if (header_.orientation > 4) framing.transpose();
  const int mirroring = (header_.orientation - 1) % 4;
  if (mirroring == 1 || mirroring == 2) framing.flip_horizontally();
  if (mirroring >= 2) framing.flip_vertically();
  return framing;
}

void Image::render(const Framing& framing, int64_t channels, uint8_t* out) const {
  int shrink = 1;
  Bitmap bitmap;
  if (is_jpeg()) {
    // The decoder can leave out high frequencies, as long as it keeps as many pixels as are shown.
    const double step = std::min(std::abs(framing.down().step), std::abs(framing.across().step));
    while (shrink < 8 && step >= 2 * shrink) shrink *= 2;
    bitmap = decode_jpeg(file_, needed_region(framing, shrink), shrink, channels);
  } else {
    bitmap = file_.empty() ? decoded_ : decode_png(file_, PngValues::colours);
  }
  bitmap = with_channels(std::move(bitmap), channels);
  tutti::render(raster_of(bitmap, shrink), framing, reinterpret_cast<std::byte*>(out));
}

Bitmap Image::labels() const {
  if (file_.empty()) return with_channels(decoded_, 1);
  Bitmap stored = is_jpeg() ? decode_jpeg(file_, {0, 0, header_.height, header_.width}, 1, 1)
                            : decode_png(file_, PngValues::as_stored);
  for (size_t i = 0; stored.channels == 3 && i < stored.pixels.size(); i += 3) {
    if (stored.pixels[i] != stored.pixels[i + 1] || stored.pixels[i] != stored.pixels[i + 2])
      throw BadSample("this mask holds colours, not labels; save it with a palette, or in grey");
  }
  stored = with_channels(std::move(stored), 1);
  if (header_.orientation == 1) return stored;
  const Framing upright = framing();
  Bitmap turned{{0, 0, upright.height(), upright.width()}, 1, stored.pixels};
  tutti::render(raster_of(stored), upright, reinterpret_cast<std::byte*>(turned.pixels.data()));
  return turned;
}

}  // namespace tutti

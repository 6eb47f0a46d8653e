#include "io/data/image/image.h"

#include <fmt/core.h>
#include <libexif/exif-data.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "core/base/error.h"
#include "io/data/image/channels.h"
#include "io/data/image/codecs.h"
#include "io/data/image/render.h"

namespace tutti {
namespace {

using namespace std::string_view_literals;

struct ImageKind {
  std::string_view name;
  std::string_view signature;  ///< A question mark stands for any byte.
  Image::Header (*header)(std::string_view) = nullptr;
  /// JPEG has a decoder of another form.
  Bitmap (*decode)(std::string_view, Levels, const Decoding&) = nullptr;
  std::string_view end_marker;
};

constexpr auto kImageKinds =
    std::to_array<ImageKind>({{"JPEG", "\xFF\xD8\xFF", jpeg_header, nullptr, "\xFF\xD9"},
                              {"PNG", "\x89PNG", png_header, decode_png, "IEND"},
                              {"WebP", "RIFF????WEBP", webp_header, decode_webp},
                              {"TIFF", "II*\0"sv, tiff_header, decode_tiff},
                              {"TIFF", "MM\0*"sv, tiff_header, decode_tiff},
                              {"TIFF", "II+\0"sv, tiff_header, decode_tiff},
                              {"BMP", "BM?????????????\0\0\0"sv, bmp_header, decode_bmp},
                              {"GIF", "GIF8"},
                              {"HEIF or AVIF", "????ftyp"}});

const ImageKind* find_kind(std::string_view file) {
  const auto agree = [](char wanted, char byte) { return wanted == '?' || wanted == byte; };
  const auto* found = std::ranges::find_if(kImageKinds, [&](const ImageKind& kind) {
    return std::ranges::equal(kind.signature, file.substr(0, kind.signature.size()), agree);
  });
  return found != kImageKinds.end() ? found : nullptr;
}

const ImageKind& kind_of(std::string_view file) {
  const ImageKind* kind = find_kind(file);
  if (file.empty()) throw BadSample("the file is empty");
  if (kind == nullptr) throw BadSample("this is not a JPEG, PNG, WebP, TIFF or BMP image");
  if (kind->header == nullptr)
    throw BadSample(fmt::format("this is a {} image; convert it to JPEG or PNG", kind->name));
  return *kind;
}

Raster raster_of(const Bitmap& bitmap, int shrink = 1) {
  return {.data = reinterpret_cast<const std::byte*>(bitmap.pixels.data()),
          .region = bitmap.region,
          .dtype = bitmap.bits == 8 ? DType::uint8 : DType::uint16,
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
  const ImageKind* kind = find_kind(start);
  return kind != nullptr && kind->header != nullptr;
}

Image::Header Image::header_of(std::string_view start) { return kind_of(start).header(start); }

Image::Image(std::string file, const Decoding& decoding)
    : file_(std::move(file)), decoding_(decoding), header_(header_of(file_)) {
  if (header_.height > kMaxPixels || header_.height * header_.width > kMaxPixels) {
    throw BadSample(fmt::format("it claims to be {}x{}, and an image may have at most {} pixels",
                                header_.height, header_.width, kMaxPixels));
  }
  // A crop may never reach the end, so that is looked for now.
  const std::string_view data = std::string_view(file_).substr(header_.data_offset);
  const ImageKind& kind = kind_of(file_);
  if ((is_jpeg() || !decoding.is_lenient) && data.rfind(kind.end_marker) == std::string_view::npos)
    throw BadSample(fmt::format("the {} data is cut short; copy or download it again", kind.name));
}

Image::Image(Bitmap whole)
    : decoded_(std::move(whole)),
      header_{.height = decoded_.region.height,
              .width = decoded_.region.width,
              .is_grey = decoded_.channels == 1,
              .bits = decoded_.bits} {}

Framing Image::framing() const {
  Framing framing(header_.height, header_.width);
  if (header_.orientation > 4) framing.transpose();
  const int mirroring = (header_.orientation - 1) % 4;
  if (mirroring == 1 || mirroring == 2) framing.flip_horizontally();
  if (mirroring >= 2) framing.flip_vertically();
  return framing;
}

Bitmap Image::decode(const Framing& framing, int64_t channels, int most_bits, int& shrink) const {
  shrink = 1;
  if (file_.empty()) return with_channels(decoded_, channels);
  if (!is_jpeg()) {
    const Levels levels = most_bits > 8 ? Levels::deep_colours : Levels::colours;
    return with_channels(over_background(kind_of(file_).decode(file_, levels, decoding_)),
                         channels);
  }
  // The decoder can leave out high frequencies, as long as it keeps as many pixels as are shown.
  const double step = std::min(std::abs(framing.down().step), std::abs(framing.across().step));
  while (shrink < 8 && step >= 2 * shrink) shrink *= 2;
  return with_channels(
      decode_jpeg(file_, needed_region(framing, shrink), shrink, channels, decoding_), channels);
}

void Image::render(const Framing& framing, int64_t channels, uint8_t* out) const {
  int shrink = 1;
  const Bitmap bitmap = decode(framing, channels, 8, shrink);
  if (bitmap.bits > 8) throw Error("a bitmap of 16 bits is rendered as float32");
  tutti::render(raster_of(bitmap, shrink), framing, reinterpret_cast<std::byte*>(out));
}

void Image::render(const Framing& framing, int64_t channels, float* out) const {
  int shrink = 1;
  const Bitmap bitmap = decode(framing, channels, 16, shrink);
  std::vector<float> values(bitmap.level_count());
  const auto white = static_cast<float>((1 << bitmap.bits) - 1);
  bitmap.visit([&](auto levels) {
    std::ranges::transform(levels, values.begin(),
                           [&](auto level) { return static_cast<float>(level) / white; });
  });
  Raster raster = raster_of(bitmap, shrink);
  raster.data = reinterpret_cast<const std::byte*>(values.data());
  raster.dtype = DType::float32;
  tutti::render(raster, framing, reinterpret_cast<std::byte*>(out));
  // A bicubic filter overshoots.
  for (float& value : std::span(out, framing.height() * framing.width() * channels))
    value = std::clamp(value, 0.0F, 1.0F);
}

Bitmap Image::upright(Bitmap mask) const {
  if (header_.orientation == 1) return mask;
  const Framing turn = framing();
  Bitmap turned{{0, 0, turn.height(), turn.width()}, mask.channels, mask.pixels, mask.bits};
  tutti::render(raster_of(mask), turn, reinterpret_cast<std::byte*>(turned.pixels.data()));
  return turned;
}

Bitmap Image::as_mask(const Bitmap& stored) const { return upright(mask_channel(stored)); }

Bitmap Image::colours(bool are_classes) const {
  if (is_jpeg())
    return upright(decode_jpeg(file_, {0, 0, header_.height, header_.width}, 1, 3, decoding_));
  Bitmap bitmap = kind_of(file_).decode(file_, Levels::colours, decoding_);
  bool has_transparent = false;
  bool has_black = false;
  for (size_t i = 0; bitmap.channels % 2 == 0 && i < bitmap.pixels.size(); i += bitmap.channels) {
    const std::span colour(&bitmap.pixels[i], bitmap.channels - 1);
    const bool is_visible = bitmap.pixels[i + colour.size()] != 0;
    if (!is_visible) std::ranges::fill(colour, 0);
    (is_visible ? has_black : has_transparent) |= std::ranges::max(colour) == 0;
  }
  if (are_classes && has_transparent && has_black)
    throw BadSample(
        "this mask has both black and transparent pixels, which would be one class; give one of "
        "them another colour");
  return upright(with_channels(without_alpha(std::move(bitmap)), 3));
}

Bitmap Image::labels() const {
  if (file_.empty()) return with_channels(decoded_, 1);
  return as_mask(is_jpeg()
                     ? decode_jpeg(file_, {0, 0, header_.height, header_.width}, 1, 1, decoding_)
                     : kind_of(file_).decode(file_, Levels::as_stored, decoding_));
}

Bitmap Image::above(int64_t level) const {
  const bool is_as_stored =
      file_.empty() || is_jpeg() || !is_grey_palette(header_.palette) || decoding_.is_lenient;
  // A palette's transparency says nothing that its greys do not.
  const Decoding decoding{.ignores_alpha = decoding_.ignores_alpha || !header_.has_alpha};
  const Bitmap greys = is_as_stored
                           ? labels()
                           : as_mask(kind_of(file_).decode(file_, Levels::deep_colours, decoding));
  Bitmap mask{greys.region, 1, std::vector<uint8_t>(greys.level_count())};
  greys.visit([&](auto levels) {
    constexpr int kWhite = 255;
    const int64_t most_off =
        greys.bits > 8 && std::ranges::max(levels) > kWhite ? level * (UINT16_MAX / kWhite) : level;
    std::ranges::transform(levels, mask.pixels.begin(),
                           [&](int64_t own) { return own > most_off ? 1 : 0; });
  });
  return mask;
}

}  // namespace tutti

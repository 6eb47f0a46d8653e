#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "core/base/error.h"
#include "io/data/image/codecs.h"

namespace tutti {
namespace {

const uint8_t* octets(std::string_view file) {
  return reinterpret_cast<const uint8_t*>(file.data());
}

/// Its EXIF chunk comes after the pixels, so the start of a file may not show it.
int webp_orientation(std::string_view start) {
  const WebPData data{octets(start), start.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> file(
      WebPDemuxPartial(&data, nullptr), WebPDemuxDelete);
  if (file == nullptr || (WebPDemuxGetI(file.get(), WEBP_FF_FORMAT_FLAGS) & EXIF_FLAG) == 0)
    return 1;
  WebPChunkIterator chunk;
  if (WebPDemuxGetChunk(file.get(), "EXIF", 1, &chunk) == 0)
    throw BadSample("the WebP data is cut short; copy or download it again");
  const std::string exif(reinterpret_cast<const char*>(chunk.chunk.bytes), chunk.chunk.size);
  WebPDemuxReleaseChunkIterator(&chunk);
  return exif_orientation(exif.starts_with("Exif") ? exif : std::string("Exif\0\0", 6) + exif);
}

}  // namespace

Image::Header webp_header(std::string_view start) {
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(octets(start), start.size(), &features) != VP8_STATUS_OK)
    throw BadSample("the WebP data is damaged or cut short");
  if (features.has_animation != 0)
    throw BadSample("this WebP file is an animation; save one frame of it");
  return {.height = features.height,
          .width = features.width,
          .orientation = webp_orientation(start),
          .has_alpha = features.has_alpha != 0,
          .is_lossy = features.format == 1};
}

Bitmap decode_webp(std::string_view file, Levels /*levels*/, const Decoding& decoding) {
  const Image::Header header = webp_header(file);
  const int channels = header.has_alpha && !decoding.ignores_alpha ? 4 : 3;
  Bitmap bitmap{{0, 0, header.height, header.width},
                channels,
                std::vector<uint8_t>(header.height * header.width * channels)};
  const auto decode = channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(octets(file), file.size(), bitmap.pixels.data(), bitmap.pixels.size(),
             static_cast<int>(header.width) * channels) == nullptr)
    throw BadSample("the WebP data is damaged or cut short");
  return bitmap;
}

}  // namespace tutti

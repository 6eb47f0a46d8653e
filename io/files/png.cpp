#include "io/files/png.h"

#include <fmt/core.h>
#include <png.h>

#include <cmath>

#include "core/base/error.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// uint8 [height, width, channels], with a grey line around each image.
Tensor as_grid(const Tensor& images) {
  const int64_t count = images.size(0);
  const auto columns = static_cast<int64_t>(std::ceil(std::sqrt(count)));
  const int64_t rows = ceil_div(count, columns);
  Tensor cells = slice(images, 1, 0, images.size(1) == 3 ? 3 : 1);
  cells = pad(where(is_finite(cells), clamp(cells, 0, 1), 0), 0, 0, (rows * columns) - count);
  for (const int axis : {2, 3}) cells = pad(cells, axis, 1, 1, 0.5);
  const int64_t channels = cells.size(1);
  const int64_t height = cells.size(2);
  const Tensor grid =
      permute(reshape(cells, {rows, columns, channels, height, -1}), {0, 3, 1, 4, 2});
  return cast(round(reshape(grid, {rows * height, -1, channels}) * 255), DType::uint8)
      .to(cpu_backend());
}

/// Pascal VOC's, in which a label's bits go to red, green and blue in turn, brightest first.
std::vector<uint8_t> palette() {
  std::vector<uint8_t> colours(size_t{256} * 3);
  for (size_t label = 0; label < 256; ++label) {
    for (size_t bit = 0; bit < 8; ++bit)
      colours[(label * 3) + (bit % 3)] |= ((label >> bit) & 1) << (7 - (bit / 3));
  }
  return colours;
}

std::string encode(const Tensor& pixels, png_uint_32 format,
                   const std::vector<uint8_t>& colours = {}) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels.size(1)),
                  .height = static_cast<png_uint_32>(pixels.size(0)),
                  .format = format,
                  .colormap_entries = format == PNG_FORMAT_RGB_COLORMAP ? 256U : 0};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, colours.data()) ==
      0)
    throw Error(fmt::format("cannot encode a PNG: {}", image.message));
  bytes.resize(size);
  return bytes;
}

}  // namespace

std::string image_grid_png(const Tensor& images) {
  const Tensor pixels = as_grid(images.to(cpu_backend()));
  return encode(pixels, pixels.size(2) == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY);
}

std::string mask_png(const Tensor& labels, const std::vector<uint32_t>& colours) {
  if (max(labels).item().real() > 255) throw InputError("a PNG mask holds labels up to 255 only");
  std::vector<uint8_t> levels = palette();
  for (size_t i = 0; i < 3 * colours.size(); ++i)
    levels.at(i) = colours[i / 3] >> (16 - (8 * (i % 3)));
  return encode(cast(labels, DType::uint8).to(cpu_backend()), PNG_FORMAT_RGB_COLORMAP, levels);
}

Tensor mask_colours(const Tensor& labels) {
  const Tensor colours = cast(Tensor::from({256, 3}, palette()), DType::float32) / 255;
  const Tensor places = where(logical_or(labels < 0, labels > 255), 255, labels);
  return move_axis(take(colours, 0, places), -1, 1);
}

}  // namespace tutti

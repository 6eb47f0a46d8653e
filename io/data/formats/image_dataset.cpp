#include "io/data/formats/image_dataset.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/file.h"

namespace tutti {

Option channels_option() {
  return option::choice("channels",
                        "1 is grey and 3 is RGB. `auto` is grey if 64 images from all over the "
                        "training set are.",
                        {"auto", "1", "3"})
      .defaults_to("auto");
}

void ImageDataset::read(int64_t sample, size_t field, std::byte* out) const {
  if (fields_[field].is_encoded) throw Error("an image file is read through a Pipeline");
  read_target(sample, out);
}

void ImageDataset::read_target(int64_t /*sample*/, std::byte* /*out*/) const {}

void ImageDataset::set_image_shape(const Shape& shape) {
  fields_ = {
      {.name = "input", .type = {DType::uint8, shape}, .is_pixels = true, .is_encoded = true}};
}

void ImageDataset::describe_images(const Setting& settings, const Opening& opening) {
  constexpr int64_t kProbes = 64;
  const int64_t probes = std::min(size(), kProbes);
  std::optional<Shape> common;
  bool are_grey = true;
  std::string fault;
  for (int64_t i = 0; i < probes; ++i) {
    const int64_t sample = i * size() / probes;
    try {
      const Image probe = image(sample, 0);
      const Shape own{probe.framing().height(), probe.framing().width()};
      common = common.value_or(own) == own ? own : Shape{0, 0};
      are_grey = are_grey && probe.is_grey();
    } catch (const BadSample& bad) {
      if (fault.empty()) fault = fmt::format("{}: {}", locate(sample, 0), bad.what());
    }
  }
  if (!common) throw InputError(fault);

  const Preparation* trained = opening.preparation;
  if (!settings["channels"].is("auto")) {
    common->push_back(settings["channels"].integer());
  } else if (trained != nullptr && !trained->image_shape.empty()) {
    common->push_back(trained->image_shape.back() == 1 ? 1 : 3);
  } else {
    common->push_back(are_grey ? 1 : 3);
  }
  set_image_shape(*common);
}

bool has_image_extension(const std::filesystem::path& path) {
  const auto known = {".jpg", ".jpeg", ".jpe", ".jfif", ".png",  ".webp",
                      ".gif", ".bmp",  ".tif", ".tiff", ".heic", ".avif"};
  return std::ranges::any_of(known, [&](const char* end) { return has_extension(path, end); });
}

bool is_hidden(const std::filesystem::path& name) {
  const std::string& text = name.native();
  return (text.starts_with('.') && text != "." && text != "..") || text == "__MACOSX" ||
         text == "@eaDir";
}

void check_image_bytes(int64_t bytes) {
  if (bytes <= Image::kMaxFileBytes) return;
  throw BadSample(fmt::format("an image file may have at most {} MiB", Image::kMaxFileBytes >> 20));
}

}  // namespace tutti

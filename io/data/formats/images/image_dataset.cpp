#include "io/data/formats/images/image_dataset.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/dataset/sampler.h"
#include "io/files/file.h"

namespace tutti {

namespace {

Field image_field(const Shape& shape, int bits) {
  return {.name = "input",
          .type = {bits > 8 ? DType::float32 : DType::uint8, shape},
          .is_pixels = true,
          .is_encoded = true};
}

}  // namespace

Options with_image_options(Options options) {
  options.push_back(
      option::choice("channels",
                     "1 is grey and 3 is RGB. `auto` is grey if all the training images are.",
                     {"auto", "1", "3"})
          .defaults_to("auto"));
  options.push_back(
      option::choice("alpha",
                     "Whether transparent pixels show a background, or their stored colours. "
                     "`eval` follows `train`.",
                     {"blend", "ignore"})
          .defaults_to("blend"));
  return options;
}

Image::Header read_header(const std::function<std::string(int64_t limit)>& start) {
  // A photo's header comes after its thumbnail and colour profile.
  for (int64_t limit = 4096;; limit *= 32) {
    const std::string bytes = start(limit);
    try {
      return Image::header_of(bytes);
    } catch (const BadSample&) {
      if (std::ssize(bytes) < limit || !Image::recognizes(bytes)) throw;
    }
  }
}

void ImageDataset::read(int64_t sample, size_t field, std::byte* out) const {
  if (fields_[field].is_encoded) throw Error("an image file is read through a Pipeline");
  read_target(sample, out);
}

Image ImageDataset::image(int64_t sample, size_t /*field*/) const {
  return Image(image_file(sample, Image::kMaxFileBytes + 1), decoding_);
}

void ImageDataset::read_target(int64_t /*sample*/, std::byte* /*out*/) const {}

void ImageDataset::describe_images(const Preparation& preparation) {
  decoding_ = {preparation.ignores_alpha, preparation.version == 1};
  fields_ = {image_field(preparation.image_shape, preparation.image_bits)};
}

/// The height and width that a few images share, or zeros, and then 1 if all those are grey, or 3.
Shape ImageDataset::common_size() const {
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
  common->push_back(are_grey ? 1 : 3);
  return *common;
}

/// Looks at many images from all over the set and, as long as none has colour, at all.
Index ImageDataset::survey_headers(bool asks_for_colour) const {
  constexpr int64_t kProbes = 1000;
  bool has_colour = false;
  int bits = 8;
  const auto look_at = [&](int64_t sample) {
    try {
      const Image::Header header =
          read_header([&](int64_t limit) { return image_file(sample, limit); });
      has_colour = has_colour || !header.is_grey;
      bits = std::max(bits, header.bits);
    } catch (const BadSample&) {
      return;  // Training will report it when it loads the sample.
    }
  };
  const int64_t probes = std::min(size(), kProbes);
  for (int64_t i = 0; i < probes; ++i) look_at(sample_of_stratum(i, probes, size()));
  for (int64_t sample = 0; asks_for_colour && !has_colour && probes < size() && sample < size();
       ++sample)
    look_at(sample);
  return {.facts = Setting::map({{"channels", has_colour ? 3 : 1}, {"bits", bits}})};
}

void ImageDataset::describe_images(const Setting& settings, const Opening& opening) {
  const Preparation* trained = opening.preparation;
  const bool follows = trained != nullptr && !trained->image_shape.empty();
  const bool is_auto = settings["channels"].is("auto");
  decoding_ = {
      follows ? trained->ignores_alpha : opening.version == 1 || settings["alpha"].is("ignore"),
      opening.version == 1};
  Shape shape = common_size();
  int bits = 8;
  if (follows) {
    shape.back() = trained->image_shape.back() == 1 ? 1 : 3;
    bits = trained->image_bits;
  } else if (opening.version > 1) {
    Setting named = settings;
    named.set_name(settings.name() + " headers");
    const std::shared_ptr<const Index> survey = opening.index(
        named, [&] { return fingerprint(); }, [&] { return survey_headers(is_auto); });
    shape.back() = survey->facts["channels"].integer();
    bits = static_cast<int>(survey->facts["bits"].integer());
  }
  if (!is_auto) shape.back() = settings["channels"].integer();
  fields_ = {image_field(shape, bits)};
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

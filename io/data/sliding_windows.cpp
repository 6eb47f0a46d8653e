#include "io/data/sliding_windows.h"

#include <algorithm>
#include <cmath>

#include "io/data/transforms/built_in.h"

namespace tutti {

/// The windows of an image in memory, at its own resolution.
class SlidingWindows::Crops final : public Dataset {
 public:
  Crops(const Field& source, std::vector<std::byte> pixels, Cover down, Cover across)
      : pixels_(std::move(pixels)),
        image_(raster_of(source, pixels_.data())),
        down_(down),
        across_(across),
        fields_{source} {
    image_.region = {0, 0, down.size, across.size};
    Field& field = fields_.front();
    const size_t axis = field.is_pixels ? 0 : field.type.shape.size() - 2;
    field.type.shape[axis] = down.window;
    field.type.shape[axis + 1] = across.window;
    field.is_encoded = false;
  }

  int64_t size() const override { return down_.count() * across_.count(); }
  const Fields& fields() const override { return fields_; }
  void read(int64_t window, size_t /*field*/, std::byte* out) const override {
    Framing framing(down_.size, across_.size);
    framing.crop({down_.start(window / across_.count()), across_.start(window % across_.count()),
                  down_.window, across_.window});
    render(image_, framing, out);
  }
  std::string fingerprint() const override { return {}; }
  std::string locate(int64_t window, size_t /*field*/) const override {
    return "window " + std::to_string(window);
  }

 private:
  std::vector<std::byte> pixels_;
  Raster image_;
  Cover down_;
  Cover across_;
  Fields fields_;
};

int64_t SlidingWindows::Cover::start(int64_t i) const {
  return count() == 1 ? (size - window) / 2 : (size - window) * i / (count() - 1);
}

int64_t SlidingWindows::Cover::border(int64_t i) const {
  if (i == 0) return 0;
  return i == count() ? size : (start(i - 1) + window + start(i)) / 2;
}

bool SlidingWindows::suit(const Pipeline& data) {
  return data.fields().size() == 1 &&
         (data.source().is_encoded || data.steps_on_values().size() < data.steps().items().size());
}

SlidingWindows::SlidingWindows(const Pipeline& data, int64_t sample) {
  Raster image = raster_of(data.source());
  std::vector<std::byte> pixels;
  if (data.source().is_encoded) {
    const Image file = data.dataset().image(sample, 0);
    const Framing upright = file.framing();
    pixels.resize(image.bytes(upright));
    render(file, image, upright, pixels.data());
    image.region = {0, 0, upright.height(), upright.width()};
  } else {
    pixels.resize(data.source().type.bytes());
    data.dataset().read(sample, 0, pixels.data());
  }

  const Framing shown = data.framing_of(image.region.height, image.region.width);
  const Region taken = raster_of(data.fields().front()).region;
  const auto cover = [](int64_t size, int64_t pixels_taken, const Framing::Axis& axis) {
    return Cover{size,
                 std::max<int64_t>(
                     std::llround(static_cast<double>(pixels_taken) * std::abs(axis.step)), 1)};
  };
  down_ = cover(image.region.height, taken.height, shown.down());
  across_ = cover(image.region.width, taken.width, shown.across());
  labels_.resize(down_.size * across_.size);

  std::vector<Setting> steps = data.steps_on_values();
  if (down_.window != taken.height || across_.window != taken.width) {
    steps.insert(
        steps.begin(),
        Setting::map({{"name", "resize"}, {"size", Setting::list({taken.height, taken.width})}}));
  }
  windows_.emplace(std::make_shared<Crops>(data.source(), std::move(pixels), down_, across_),
                   Setting::list(std::move(steps)), std::nullopt);
}

void SlidingWindows::enter(int64_t window, std::span<const int64_t> labels, int64_t height,
                           int64_t width) {
  const int64_t row = window / across_.count();
  const int64_t column = window % across_.count();
  const auto nearest = [](int64_t offset, int64_t from, int64_t to) {
    return ((2 * offset) + 1) * to / (2 * from);
  };
  const int64_t left = across_.start(column);
  const int64_t end = across_.border(column + 1);
  for (int64_t y = down_.border(row); y < down_.border(row + 1); ++y) {
    const int64_t* own = &labels[nearest(y - down_.start(row), down_.window, height) * width];
    for (int64_t x = across_.border(column); x < end; ++x)
      labels_[(y * across_.size) + x] = own[nearest(x - left, across_.window, width)];
  }
}

}  // namespace tutti

#include "io/data/sliding_windows.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "io/data/transforms/built_in.h"

namespace tutti {

/// The windows of an image in memory, at its own resolution, with its sample's other fields.
class SlidingWindows::Crops final : public Dataset {
 public:
  Crops(const Pipeline& data, int64_t sample, std::vector<std::byte> pixels, Cover down,
        Cover across)
      : whole_(data.dataset()),
        sample_(sample),
        pixels_(std::move(pixels)),
        image_(raster_of(data.source(), pixels_.data())),
        down_(down),
        across_(across),
        aligned_(data.version() > 1 ? AlignedField::among(whole_) : std::vector<AlignedField>()),
        fields_(whole_.fields()) {
    image_.region = {0, 0, down.size, across.size};
    Field& field = fields_.front();
    const size_t axis = field.is_pixels ? 0 : field.type.shape.size() - 2;
    field.type.shape[axis] = down.window;
    field.type.shape[axis + 1] = across.window;
    field.is_encoded = false;
    for (const AlignedField& other : aligned_)
      fields_[other.index()].type = other.type_in({0, 0, down.window, across.window});
  }

  int64_t size() const override { return down_.count() * across_.count(); }
  const Fields& fields() const override { return fields_; }
  void read(int64_t window, size_t field, std::byte* out) const override {
    Framing framing(down_.size, across_.size);
    framing.crop({down_.start(window / across_.count()), across_.start(window % across_.count()),
                  down_.window, across_.window});
    if (field == 0) return render(image_, framing, out);
    const auto aligned = std::ranges::find(aligned_, field, &AlignedField::index);
    if (aligned == aligned_.end()) return whole_.read(sample_, field, out);
    std::vector<std::byte> stored(whole_.fields()[field].type.bytes());
    whole_.read(sample_, field, stored.data());
    std::vector<int64_t> numbers(down_.window * across_.window);
    const auto* all = reinterpret_cast<const std::byte*>(aligned->numbered_pixels().data());
    render_labels({all, image_.region, DType::int64}, framing, numbers.data());
    aligned->gather(stored.data(), numbers, out);
  }
  std::string fingerprint() const override { return {}; }
  std::string locate(int64_t window, size_t /*field*/) const override {
    return "window " + std::to_string(window);
  }

 private:
  const Dataset& whole_;
  int64_t sample_;
  std::vector<std::byte> pixels_;
  Raster image_;
  Cover down_;
  Cover across_;
  std::vector<AlignedField> aligned_;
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
  return data.source().is_encoded || data.steps_on_values().size() < data.steps().items().size();
}

bool SlidingWindows::are_needed(const Pipeline& data) {
  if (data.source().is_encoded || !suit(data)) return false;
  const auto [down, across] = covers(data, raster_of(data.source()).region);
  return down.count() * across.count() > 1;
}

auto SlidingWindows::covers(const Pipeline& data, const Region& image) -> std::pair<Cover, Cover> {
  const Framing shown = data.framing_of(image.height, image.width);
  const Region taken = raster_of(data.fields().front()).region;
  const auto cover = [](int64_t size, int64_t pixels_taken, const Framing::Axis& axis) {
    const double window = static_cast<double>(pixels_taken) * std::abs(axis.step);
    return Cover{size, std::max<int64_t>(std::llround(window), 1)};
  };
  return {cover(image.height, taken.height, shown.down()),
          cover(image.width, taken.width, shown.across())};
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

  std::tie(down_, across_) = covers(data, image.region);
  const Region taken = raster_of(data.fields().front()).region;
  std::vector<Setting> steps = data.steps_on_values();
  if (down_.window != taken.height || across_.window != taken.width) {
    steps.insert(
        steps.begin(),
        Setting::map({{"name", "resize"}, {"size", Setting::list({taken.height, taken.width})}}));
  }
  windows_.emplace(std::make_shared<Crops>(data, sample, std::move(pixels), down_, across_),
                   Setting::list(std::move(steps)), std::nullopt);
}

void SlidingWindows::for_each_pixel(
    int64_t window, int64_t height, int64_t width,
    const std::function<void(int64_t pixel, int64_t place)>& visit) const {
  const int64_t row = window / across_.count();
  const int64_t column = window % across_.count();
  const auto nearest = [](int64_t offset, int64_t from, int64_t to) {
    return ((2 * offset) + 1) * to / (2 * from);
  };
  const int64_t left = across_.start(column);
  const int64_t end = across_.border(column + 1);
  for (int64_t y = down_.border(row); y < down_.border(row + 1); ++y) {
    const int64_t first = nearest(y - down_.start(row), down_.window, height) * width;
    for (int64_t x = across_.border(column); x < end; ++x)
      visit((y * across_.size) + x, first + nearest(x - left, across_.window, width));
  }
}

}  // namespace tutti

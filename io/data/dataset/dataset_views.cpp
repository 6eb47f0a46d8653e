#include "io/data/dataset/dataset_views.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "core/base/error.h"
#include "io/data/dataset/sampler.h"
#include "io/data/dataset/words.h"

namespace tutti {
namespace {

int64_t count_held_out(int64_t samples, double fraction) {
  return std::llround(fraction * static_cast<double>(samples));
}

class Side final : public DatasetView {
 public:
  Side(std::shared_ptr<const Dataset> whole, int64_t held_out, Split side)
      : DatasetView(std::move(whole)), held_out_(held_out), side_(side) {}

  int64_t size() const override {
    return side_ == Split::evaluation ? held_out_ : source().size() - held_out_;
  }

 private:
  int64_t source_index(int64_t sample) const override {
    if (side_ == Split::evaluation) return held(sample);
    // Before the i-th sample that is held out come held(i) - i that are not.
    const auto passed = std::views::iota(int64_t{0}, held_out_);
    return sample +
           (std::ranges::partition_point(passed, [&](int64_t i) { return held(i) - i <= sample; }) -
            passed.begin());
  }

  int64_t held(int64_t i) const {
    const int64_t total = source().size();
    return is_stream() ? total - held_out_ + i : sample_of_stratum(i, held_out_, total);
  }

  int64_t held_out_;
  Split side_;
};

class Selection final : public DatasetView {
 public:
  Selection(std::shared_ptr<const Dataset> whole, std::vector<int64_t> samples)
      : DatasetView(std::move(whole)), samples_(std::move(samples)) {}

  int64_t size() const override { return std::ssize(samples_); }

 private:
  int64_t source_index(int64_t sample) const override { return samples_[sample]; }

  std::vector<int64_t> samples_;
};

std::vector<int64_t> samples_of_whole_documents(const Dataset& whole, int64_t documents,
                                                double fraction, Split side) {
  std::vector<int64_t> samples;
  for (int64_t sample = 0, document = -1; sample < whole.size(); ++sample) {
    if (!whole.continues(sample)) ++document;
    if (is_held_out(document, documents, fraction) == (side == Split::evaluation))
      samples.push_back(sample);
  }
  return samples;
}

class Renumbered final : public DatasetView {
 public:
  Renumbered(std::shared_ptr<const Dataset> dataset, const std::vector<std::string>& names)
      : DatasetView(std::move(dataset)), target_(fields().size() - 1) {
    std::map<std::string_view, int64_t> places;
    for (const std::string& name : names) places.emplace(name, std::ssize(places));
    std::map<std::string, int64_t> by_value;
    for (const auto& [name, place] : places) by_value.emplace(canonical(name), place);
    for (int64_t sample = 0; sample < source().size(); ++sample) {
      const std::string_view label = source().label_text(sample).value_or("");
      std::optional<int64_t> number;
      if (names.empty()) {
        number = as_class_number(canonical(label));
      } else if (places.contains(label)) {
        number = places[label];
      } else if (const auto equal = by_value.find(canonical(label)); equal != by_value.end()) {
        number = equal->second;
      }
      if (!number) {
        throw InputError(fmt::format(
            "{}: the training set has no class '{}'; mend the label, or leave the sample out",
            source().locate(sample, target_), label));
      }
      numbers_.push_back(*number);
    }
    field(target_).class_names = names;
    field(target_).classes = std::max(std::ssize(names), std::ranges::max(numbers_) + 1);
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    if (field == target_) {
      *reinterpret_cast<int64_t*>(out) = numbers_[sample];
    } else {
      source().read(sample, field, out);
    }
  }

  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    source().read_fields(sample, out);
    if (out[target_] != nullptr) read(sample, target_, out[target_]);
  }

 private:
  size_t target_;
  std::vector<int64_t> numbers_;  ///< Of each sample.
};

/// Whether a few samples of a first field of float32 are.
bool is_from_0_to_1(const Dataset& data) {
  constexpr int64_t kSamples = 16;
  constexpr float kSlack = 0.25;  // For noise, and for the overshoot of a bicubic resize.
  std::vector<float> values(data.fields()[0].type.count());
  const int64_t count = std::min(kSamples, data.size());
  for (int64_t i = 0; i < count; ++i) {
    if (read_if_valid(data, i * data.size() / count, 0,
                      reinterpret_cast<std::byte*>(values.data())) &&
        std::ranges::any_of(values, [](float x) { return x < -kSlack || x > 1 + kSlack; }))
      return false;
  }
  return true;
}

class Pixels final : public DatasetView {
 public:
  explicit Pixels(std::shared_ptr<const Dataset> dataset) : DatasetView(std::move(dataset)) {
    constexpr int64_t kMaxChannels = 4;
    Shape& shape = field(0).type.shape;
    const DType dtype = field(0).type.dtype;
    if (dtype != DType::uint8 && (dtype != DType::float32 || !is_from_0_to_1(*this))) return;
    if (shape.size() == 2 && dtype == DType::uint8) shape.push_back(1);
    if (shape.size() == 3 && shape.back() <= kMaxChannels) field(0).is_pixels = true;
  }
};

}  // namespace

std::shared_ptr<const Dataset> split(std::shared_ptr<const Dataset> whole, const Setting& fraction,
                                     Split side) {
  int64_t units = whole->size();
  for (int64_t i = 0; whole->fields().front().is_packed && i < whole->size(); ++i)
    units -= whole->continues(i) ? 1 : 0;
  const bool has_pieces = units < whole->size();
  const int64_t held_out = count_held_out(units, fraction.real());
  if (held_out == 0 || held_out == units) {
    fraction.reject(fmt::format("of {} {}, it leaves none for {}", units,
                                has_pieces ? "documents" : "samples",
                                held_out == 0 ? "evaluation" : "training"));
  }
  if (!has_pieces) return std::make_shared<Side>(std::move(whole), held_out, side);
  return std::make_shared<Selection>(
      whole, samples_of_whole_documents(*whole, units, fraction.real(), side));
}

bool is_held_out(int64_t sample, int64_t samples, double fraction) {
  const int64_t strata = count_held_out(samples, fraction);
  if (strata == 0) return false;
  const auto own = ((static_cast<__int128_t>(sample + 1) * strata) - 1) / samples;
  return sample_of_stratum(static_cast<int64_t>(own), strata, samples) == sample;
}

std::shared_ptr<const Dataset> selection(std::shared_ptr<const Dataset> whole,
                                         std::vector<int64_t> samples) {
  return std::make_shared<Selection>(std::move(whole), std::move(samples));
}

std::shared_ptr<const Dataset> as_pixels(std::shared_ptr<const Dataset> dataset) {
  if (dataset->fields().front().is_pixels) return dataset;
  return std::make_shared<Pixels>(std::move(dataset));
}

std::shared_ptr<const Dataset> with_classes(std::shared_ptr<const Dataset> dataset,
                                            const std::vector<std::string>& names) {
  if (!dataset->label_text(0)) return dataset;
  return std::make_shared<Renumbered>(std::move(dataset), names);
}

}  // namespace tutti

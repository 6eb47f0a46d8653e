// Tasks that need no files. Each class has a fixed pattern of signs, and a sample is its class's
// pattern under noise. The seed chooses the samples but not the patterns, so two seeds make a
// training set and an evaluation set.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/philox.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/token_stream.h"

namespace tutti {
namespace {

constexpr double kMaxElements = 1 << 28;
// Their squares sum to 1, so that elements have unit variance.
constexpr float kSignal = 0.8F;
constexpr float kNoise = 0.6F;
constexpr float kByteMean = 127.5F;
constexpr float kByteDeviation = 73.9F;

constexpr uint64_t kLabelSite = random_site("synthetic.label");
constexpr uint64_t kPatternSite = random_site("synthetic.pattern");
constexpr uint64_t kNoiseSite = random_site("synthetic.noise");
constexpr uint64_t kTokenSite = random_site("synthetic.token");

class Synthetic final : public Dataset {
 public:
  explicit Synthetic(const Setting& settings)
      : size_(settings["samples"].integer()),
        classes_(settings["classes"].integer()),
        seed_(settings["seed"].integer()) {
    const Shape shape = settings["shape"].integers();
    double count = 1;
    for (const int64_t size : shape) count *= static_cast<double>(size);
    if (count > kMaxElements) settings["shape"].reject("a sample may have at most 2^28 elements");
    fields_ = {{.name = "input", .type = {DType::float32, shape}},
               {.name = "target",
                .role = Field::Role::target,
                .type = {DType::int64, {}},
                .classes = classes_}};
  }

  int64_t size() const override { return size_; }
  const Fields& fields() const override { return fields_; }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    const auto index = static_cast<uint64_t>(sample);
    const uint64_t label = RandomStream{seed_, kLabelSite, index}.word(0) % classes_;
    if (fields_[field].role == Field::Role::target) {
      std::memcpy(out, &label, sizeof label);
    } else {
      draw_input(index, label, reinterpret_cast<float*>(out));
    }
  }

  std::string fingerprint() const override {
    return fmt::format("{} synthetic samples of {}, {} classes, seed {}", size_,
                       to_string(fields_.front().type), classes_, seed_);
  }

  std::string locate(int64_t sample, size_t /*field*/) const override {
    return fmt::format("synthetic data, sample {}", sample);
  }

 private:
  /// A block of the generator gives 16 elements their noise, or 128 their signs.
  void draw_input(uint64_t sample, uint64_t label, float* out) const {
    const RandomStream pattern = {.seed = 0, .site = kPatternSite, .step = label};
    const RandomStream noise = {.seed = seed_, .site = kNoiseSite, .step = sample};
    const int64_t count = fields_.front().type.count();
    PhiloxBlock signs{};
    for (int64_t first = 0; first < count; first += 16) {
      if (first % 128 == 0) signs = pattern.block(first / 128);
      // The first signs spell the label, so that even short patterns all differ.
      if (first == 0) signs[0] = (signs[0] * std::bit_ceil(classes_)) | label;
      const uint32_t bits = signs[first % 128 / 32] >> (first % 32);
      const auto bytes = std::bit_cast<std::array<uint8_t, 16>>(noise.block(first / 16));
      for (int64_t i = 0; i < std::min<int64_t>(16, count - first); ++i) {
        const auto sign = static_cast<float>(static_cast<int>((bits >> i) & 1) * 2 - 1);
        const float offset = static_cast<float>(bytes[i]) - kByteMean;
        out[first + i] = (kSignal * sign) + (kNoise / kByteDeviation * offset);
      }
    }
  }

  int64_t size_;
  uint64_t classes_;
  uint64_t seed_;
  Fields fields_;
};

class SyntheticTokens final : public Dataset {
 public:
  explicit SyntheticTokens(const Setting& settings)
      : size_(settings["samples"].integer()),
        vocabulary_(settings["vocabulary"].integer()),
        seed_(settings["seed"].integer()),
        fields_(next_token_fields(settings["sequence_length"].integer(), vocabulary_)) {}

  int64_t size() const override { return size_; }
  const Fields& fields() const override { return fields_; }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    const RandomStream random{seed_, kTokenSite, static_cast<uint64_t>(sample)};
    const int64_t first = fields_[field].role == Field::Role::target ? 1 : 0;
    for (int64_t i = 0; i < fields_[field].type.count(); ++i)
      reinterpret_cast<int64_t*>(out)[i] = random.word(first + i) % vocabulary_;
  }

  std::string fingerprint() const override {
    return fmt::format("{} synthetic samples of {}, {} tokens, seed {}", size_,
                       to_string(fields_.front().type), vocabulary_, seed_);
  }

  std::string locate(int64_t sample, size_t /*field*/) const override {
    return fmt::format("synthetic tokens, sample {}", sample);
  }

 private:
  int64_t size_;
  int64_t vocabulary_;
  uint64_t seed_;
  Fields fields_;
};

}  // namespace

void add_synthetic_formats(DataFormats& formats) {
  using option::integer;
  formats.add(
      {.name = "synthetic",
       .help = "Noisy patterns with labels that a model can learn, computed as they are needed.",
       .options =
           {integer("samples", "The number of samples.").defaults_to(10'000).at_least(1),
            option::list("shape", "The shape of one input.", integer().at_least(1))
                .defaults_to(Setting::list({1, 28, 28})),
            integer("classes", "How many labels there are.")
                .defaults_to(10)
                .at_least(1)
                .at_most(1e9),
            integer("seed", "Another seed gives other samples of the same task.").defaults_to(0)}},
      [](const Setting& settings, const Opening&) {
        return std::make_unique<Synthetic>(settings);
      });
  formats.add(
      {.name = "synthetic_tokens",
       .help =
           "Uniformly random tokens for a language model: good for timing, with nothing to learn.",
       .options = {integer("samples", "The number of samples.").defaults_to(10'000).at_least(1),
                   sequence_length_option(),
                   integer("vocabulary", "How many different tokens there are.")
                       .defaults_to(256)
                       .at_least(1)
                       .at_most(1e9),
                   integer("seed", "Another seed gives other tokens.").defaults_to(0)}},
      [](const Setting& settings, const Opening&) {
        return std::make_unique<SyntheticTokens>(settings);
      });
}

}  // namespace tutti

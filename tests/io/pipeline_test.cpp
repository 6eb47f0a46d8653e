#include "io/data/data_section.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>

#include "launch/config/yaml.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Copies of one sample whose elements count from 1.
template <typename T>
class Copies final : public Dataset {
 public:
  Copies(const Shape& shape, bool is_pixels)
      : fields_{{.name = "input", .type = {dtype_of<T>(), shape}, .is_pixels = is_pixels}} {}

  int64_t size() const override { return 2000; }
  const Fields& fields() const override { return fields_; }
  void read(int64_t /*sample*/, size_t /*field*/, std::byte* out) const override {
    auto* first = reinterpret_cast<T*>(out);
    std::iota(first, first + fields_.front().type.count(), T{1});
  }
  std::string fingerprint() const override { return {}; }
  std::string locate(int64_t /*sample*/, size_t /*field*/) const override { return {}; }

 private:
  Fields fields_;
};

Setting data(const std::string& text) {
  return resolve(data_options(), parse_yaml("train: synthetic\n" + text, {"job.yaml", 1}));
}

template <typename T>
Pipeline make(const Shape& shape, const std::string& steps, std::optional<uint64_t> seed = 0,
              bool is_pixels = false) {
  return {std::make_shared<Copies<T>>(shape, is_pixels),
          data("transforms: [" + steps + "]")["transforms"], seed};
}

template <typename T = float>
std::vector<T> load(const Pipeline& pipeline, int64_t sample = 0, int64_t epoch = 0) {
  std::vector<T> values(pipeline.fields().front().type.count());
  std::vector<std::byte*> out = {reinterpret_cast<std::byte*>(values.data())};
  Pipeline::Scratch scratch = pipeline.make_scratch();
  pipeline.load(sample, epoch, out, scratch);
  return values;
}

TEST(Pipeline, ImagesBecomeFloatsWithChannelsFirst) {
  for (const char* steps : {"", "to_tensor"}) {
    const Pipeline pipeline = make<uint8_t>({1, 2, 3}, steps, 0, /*is_pixels=*/true);
    EXPECT_EQ(to_string(pipeline.fields()), "input: float32[3, 1, 2]");
    EXPECT_THAT(load(pipeline),
                ElementsAre(1 / 255.F, 4 / 255.F, 2 / 255.F, 5 / 255.F, 3 / 255.F, 6 / 255.F));
  }
}

TEST(Pipeline, ArraysStayAsStoredUnlessToTensorIsListed) {
  EXPECT_THAT(load<uint8_t>(make<uint8_t>({2, 2}, "")), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(to_string(make<uint8_t>({5, 6}, "to_tensor").fields()), "input: float32[1, 5, 6]");
}

TEST(Pipeline, NormalizesEachChannel) {
  const std::string steps = "{name: normalize, mean: [1, 2], std: [2, 0.5]}";
  EXPECT_THAT(load(make<float>({2, 1, 2}, steps)), ElementsAre(0, 0.5, 2, 4));
  EXPECT_THAT(load<double>(make<double>({2}, steps)), ElementsAre(0, 0));
  EXPECT_THAT(load(make<float>({3}, "{name: normalize, mean: 1, std: 2}")), ElementsAre(0, 0.5, 1));
}

TEST(Pipeline, CropsEveryWindowOfThePaddedImageAboutEquallyOften) {
  std::map<std::vector<float>, int> counts;
  const Pipeline pipeline = make<float>({1, 2, 3}, "{name: random_crop, size: [3, 2], padding: 1}");
  for (int sample = 0; sample < 2000; ++sample) ++counts[load(pipeline, sample)];

  const std::vector<std::vector<float>> p = {
      {0, 0, 0, 0, 0}, {0, 1, 2, 3, 0}, {0, 4, 5, 6, 0}, {0, 0, 0, 0, 0}};
  ASSERT_EQ(counts.size(), 8);
  for (int y = 0; y < 2; ++y) {
    for (int x = 0; x < 4; ++x) {
      const std::vector window = {p[y][x],         p[y][x + 1], p[y + 1][x],
                                  p[y + 1][x + 1], p[y + 2][x], p[y + 2][x + 1]};
      EXPECT_NEAR(counts[window], 250, 60);
    }
  }
}

TEST(Pipeline, ACropMayLieWhollyInThePadding) {
  std::map<float, int> counts;
  const Pipeline pipeline = make<float>({1, 1}, "{name: random_crop, size: 1, padding: 2}");
  for (int sample = 0; sample < 2000; ++sample) ++counts[load(pipeline, sample).front()];
  EXPECT_NEAR(counts[1], 80, 35);
  EXPECT_EQ(counts[0] + counts[1], 2000);
}

TEST(Pipeline, ResizedCropsFilterAsPillowDoes) {
  // From Image.resize with BILINEAR, on the same pixels as floats, rounded.
  const auto resized = [](const std::string& keys) {
    std::vector<int> pixels;
    const std::string steps = "{name: random_resized_crop, " + keys + "}, to_tensor";
    for (const float x : load(make<uint8_t>({8, 8}, steps, std::nullopt)))
      pixels.push_back(static_cast<int>(std::lround(x * 255)));
    return pixels;
  };
  EXPECT_THAT(resized("size: 3, eval_share: 1"), ElementsAre(11, 13, 16, 30, 33, 35, 49, 52, 54));
  EXPECT_THAT(resized("size: 3, eval_share: 0.25"),
              ElementsAre(28, 29, 29, 32, 33, 33, 36, 37, 37));
}

TEST(Pipeline, ResizedCropsCoverEveryPlaceAtTheGivenScale) {
  const Pipeline pipeline = make<uint8_t>(
      {8, 8},
      "{name: random_resized_crop, size: 4, scale: [0.25, 0.25], ratio: [1, 1]}, to_tensor");
  std::map<int64_t, int> corners;
  for (int64_t sample = 0; sample < 500; ++sample) {
    const std::vector<float> crop = load(pipeline, sample);
    ++corners[std::lround(crop.front() * 255)];
    EXPECT_EQ(std::lround((crop.back() - crop.front()) * 255), (3 * 8) + 3);
  }
  EXPECT_EQ(corners.size(), 5 * 5);
}

TEST(Pipeline, FlipsAtTheGivenRateAndEachFlipDrawsForItself) {
  const auto flips = [](const std::string& steps) {
    const Pipeline pipeline = make<float>({2, 1, 2}, steps);
    int count = 0;
    for (int i = 0; i < 2000; ++i) count += load(pipeline, i) == std::vector<float>{2, 1, 4, 3};
    return count;
  };
  EXPECT_EQ(flips("{name: horizontal_flip, probability: 0}"), 0);
  EXPECT_EQ(flips("{name: horizontal_flip, probability: 1}"), 2000);
  EXPECT_NEAR(flips("{name: horizontal_flip, probability: 0.2}"), 400, 70);
  EXPECT_NEAR(flips("horizontal_flip, horizontal_flip"), 1000, 90);
}

TEST(Pipeline, GeometryIsTheSameBeforeAndAfterToTensor) {
  const std::string steps = "{name: random_crop, size: [4, 3], padding: 2}, horizontal_flip";
  for (int64_t channels = 1; channels <= 4; ++channels) {
    const Pipeline before = make<uint8_t>({5, 6, channels}, steps + ", to_tensor");
    const Pipeline after = make<uint8_t>({5, 6, channels}, steps, 0, /*is_pixels=*/true);
    for (int i = 0; i < 50; ++i) ASSERT_EQ(load(before, i), load(after, i));
  }
}

TEST(Pipeline, DrawsFollowSeedEpochAndSampleAlone) {
  const auto crops = [](uint64_t seed, int64_t epoch, int64_t first) {
    const Pipeline pipeline = make<float>({30, 30}, "{name: random_crop, size: 1}", seed);
    return std::pair(load(pipeline, first, epoch), load(pipeline, first + 1, epoch));
  };
  EXPECT_EQ(crops(1, 1, 1), crops(1, 1, 1));
  EXPECT_NE(crops(1, 1, 1), crops(2, 1, 1));
  EXPECT_NE(crops(1, 1, 1), crops(1, 2, 1));
  EXPECT_NE(crops(1, 1, 1), crops(1, 1, 3));
}

TEST(Pipeline, EvaluationCropsTheCentreAndNeverFlips) {
  const Pipeline pipeline = make<float>(
      {3, 4},
      "{name: random_crop, size: [1, 2], padding: 3}, {name: horizontal_flip, probability: 1}",
      std::nullopt);
  EXPECT_THAT(load(pipeline, 5), ElementsAre(6, 7));
}

TEST(Pipeline, RejectsATransformThatDoesNotFitItsInput) {
  const auto fault = [](const Shape& shape, const std::string& steps) {
    return failure_of([&] { make<uint8_t>(shape, steps); });
  };
  EXPECT_EQ(fault({4, 4}, "{name: random_crop, size: 7, padding: 1}"),
            "job.yaml:2: data.transforms[0].size: a 7x7 crop does not fit a 4x4 image with a "
            "padding of 1");
  EXPECT_THAT(fault({4}, "horizontal_flip"), HasSubstr("needs an image"));
  EXPECT_THAT(fault({1, 8, 8}, "to_tensor"), HasSubstr("at most 4 channels"));
  EXPECT_THAT(fault({4, 4}, "{name: normalize, mean: 0, std: 1}, to_tensor"),
              HasSubstr("put to_tensor before it"));
  EXPECT_THAT(fault({4, 4}, "to_tensor, {name: normalize, mean: [0, 0, 0], std: 1}"),
              HasSubstr("transforms[1].mean: 3 values do not fit 1 channels"));
}

TEST(DataSection, EvaluationInheritsTheTransformsUnlessItHasItsOwn) {
  EXPECT_FALSE(evaluation_pipeline(data("")).has_value());
  const std::string cropped = "eval: synthetic\ntransforms: [{name: random_crop, size: 20}]\n";
  const auto compare = [](const Setting& section) { open_data(section, 0); };
  EXPECT_NO_THROW(compare(data(cropped)));
  EXPECT_THAT(failure_of([&] { compare(data(cropped + "eval_transforms: []")); }),
              HasSubstr("job.yaml:2: data.eval: its samples are (input: float32[1, 28, 28], "));
}

}  // namespace
}  // namespace tutti

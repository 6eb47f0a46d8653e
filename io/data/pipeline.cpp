#include "io/data/pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/standardization.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

constexpr int64_t kMaxBadInARow = 1000;

/// Decoders and transforms do not know which sample they have.
auto with_place(const Dataset& dataset, int64_t sample, size_t field, const auto& work) {
  try {
    return work();
  } catch (const BadSample& fault) {
    throw BadSample(fmt::format("{}: {}", dataset.locate(sample, field), fault.what()));
  }
}

void require_size(const Framing& framing, const Region& wanted) {
  if (framing.height() == wanted.height && framing.width() == wanted.width) return;
  throw BadSample(fmt::format(
      "it comes to {}x{}, where the model takes {}x{}; add a transform that gives all images one "
      "size, such as {{name: resize, size: [{}, {}]}}",
      framing.height(), framing.width(), wanted.height, wanted.width, wanted.height, wanted.width));
}

Setting with_float32_means(Setting step) {
  if (step["mean"].is_null()) return step;
  std::vector<double> means = step["mean"].reals();
  for (double& mean : means) mean = static_cast<float>(mean);
  step.set("mean", list_of(means));
  return step;
}

/// The buffer that the previous pass has not written.
std::byte* room_for_pass(Pipeline::Scratch& scratch, size_t bytes) {
  std::swap(scratch.passes[0], scratch.passes[1]);
  scratch.passes[0].resize(bytes);
  return scratch.passes[0].data();
}

}  // namespace

struct Pipeline::Skipped {
  std::mutex mutex;
  std::map<int64_t, std::string> faults;
};

Pipeline::Pipeline(std::shared_ptr<const Dataset> dataset, const Setting& steps,
                   std::optional<uint64_t> seed, OnError on_error, int version)
    : dataset_(std::move(dataset)),
      version_(version),
      skipped_(on_error == OnError::skip ? std::make_shared<Skipped>() : nullptr) {
  std::vector<Setting> list = steps.items();
  if (!list.empty() && dataset_->fields().front().is_packed)
    steps.reject("texts take no transforms; remove them");
  const auto is_to_tensor = [](const Setting& step) { return step["name"].is(kToTensor); };
  size_t implied = list.size() + 1;
  if (std::ranges::any_of(list, is_to_tensor)) {
    // An array that it converts holds pixels, whose height and width come first, not last.
    dataset_ = as_pixels(dataset_);
  } else if (dataset_->fields().front().is_pixels) {
    implied = std::ranges::find_if_not(list, prefers_pixels) - list.begin();
    Setting step = Setting::map({{"name", kToTensor}});
    step.set_name(steps.name());
    list.insert(list.begin() + static_cast<ptrdiff_t>(implied), step);
  }
  fields_ = dataset_->fields();
  source_ = fields_.front();
  for (size_t i = 0; i < list.size(); ++i) {
    if (!normalizes(list[i])) end_float64();
    if (awaits_fitting(list[i])) {
      transforms().create(list[i], fields_.front());
      list[i] = fit_standardization(list[i], *this);
    }
    const bool rounds =
        version == 1 && normalizes(list[i]) && fields_.front().type.dtype == DType::float32;
    add_stage(rounds ? with_float32_means(list[i]) : list[i], i > implied ? i - 1 : i);
  }
  end_float64();
  steps_ = Setting::list(std::move(list));
  seed_ = seed;  // Only now, since fitting takes the transforms in their fixed form.
  if (!mixings_.empty()) add_mixture_fields();
}

void Pipeline::add_stage(const Setting& settings, size_t position) {
  const std::shared_ptr<const Transform> transform = transforms().create(settings, fields_.front());
  const Stage stage{transform, random_site("data.transforms", position),
                    dynamic_cast<const Reframing*>(transform.get())};
  if (stage.reframing == nullptr) {
    require_one_size(settings);
    steps_on_values_.push_back(settings);
  }
  if (dynamic_cast<const Mixing*>(transform.get()) != nullptr) return add_mixing(settings, stage);
  if (!mixings_.empty()) settings.reject("mixup and cutmix come last; move this before them");
  if (stage.moves_pixels() && version_ > 1) move_aligned_fields(settings, transform->output());
  if (stage.reframing != nullptr && reframings_ == stages_.size()) ++reframings_;
  if (auto both = stages_.empty() ? nullptr : fused(*stages_.back().transform, *transform)) {
    stages_.back().transform = std::move(both);
    return;
  }
  stages_.push_back(stage);
  fields_.front() = transform->output();
  if (stage.reframing == nullptr) return;
  const Region size = raster_of(fields_.front()).region;
  for (Field& field : fields_) {
    if (field.is_mask) field.type.shape = {size.height, size.width};
  }
}

void Pipeline::move_aligned_fields(const Setting& settings, const Field& moved) {
  require_known_layout(source_, settings);
  require_none_left_behind(*dataset_, settings);
  if (aligned_.empty()) aligned_ = AlignedField::among(*dataset_);
  for (AlignedField& field : aligned_) {
    field.follow(settings, raster_of(moved).region);
    fields_[field.index()].type = field.type();
  }
}

void Pipeline::add_mixing(const Setting& settings, const Stage& stage) {
  const Fields& own = dataset_->fields();
  if (std::ranges::any_of(own, &Field::is_mask) ||
      (version_ > 1 && settings["name"].is("cutmix") && !AlignedField::among(*dataset_).empty()))
    settings.reject("it mixes labels of whole samples, not masks; remove it");
  if (version_ > 1 && own.size() > 1 && own[1].role == Field::Role::input) {
    settings.reject(fmt::format(
        "it would mix the targets and '{}', but not '{}'; remove it{}", own[0].name, own[1].name,
        own[1].name == kCategoriesField ? ", or raise data.train.max_one_hot" : ""));
  }
  mixings_.push_back(stage);
}

Tensor Pipeline::stop_at_bytes() {
  Tensor levels =
      stages_.empty() || !mixings_.empty() ? Tensor() : levels_of(*stages_.back().transform);
  if (!levels.defined()) return {};
  stages_.pop_back();
  const Shape planes = fields_.front().type.shape;
  fields_.front().type = {DType::uint8, {planes[1], planes[2], planes[0]}};
  return levels;
}

void Pipeline::end_float64() {
  if (!fields_.front().is_downcast) return;
  stages_.push_back({downcast(fields_.front()), 0, nullptr});
  fields_.front() = stages_.back().transform->output();
}

void Pipeline::require_one_size(const Setting& blamed) const {
  if (!source_.is_encoded || fields_.front().type.count() > 0) return;
  blamed.reject(
      "the images differ in size; begin the transforms with ones that give them one size, such as "
      "{name: resize, size: [224, 224]}");
}

void Pipeline::add_mixture_fields() {
  if (fields_.back().role == Field::Role::mixture) return;
  for (Field field : dataset_->fields()) {
    if (field.role != Field::Role::target) continue;
    field.name = "partner's " + field.name;
    field.role = Field::Role::mixture;
    fields_.push_back(std::move(field));
  }
  fields_.push_back(
      {.name = "partner's share", .role = Field::Role::mixture, .type = {DType::float32, {}}});
}

std::vector<int32_t> Pipeline::padded_lengths() const {
  std::vector<int32_t> lengths(std::ranges::any_of(fields_, &Field::is_padded) ? size() : 0);
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample)
    lengths[sample] = static_cast<int32_t>(dataset_->padded_length(sample));
  return lengths;
}

std::vector<int64_t> Pipeline::buckets_in_use() const {
  const std::vector<int32_t> lengths = padded_lengths();
  const std::set<int64_t> different(lengths.begin(), lengths.end());
  return {different.begin(), different.end()};
}

Pipeline::Scratch Pipeline::make_scratch() const {
  size_t bytes = 0;
  for (size_t i = reframings_; i < stages_.size(); ++i)
    bytes = std::max(bytes, (i == 0 ? source_ : stages_[i - 1].transform->output()).type.bytes());
  return {.stages = {std::vector<std::byte>(bytes), std::vector<std::byte>(bytes)},
          .partner = std::vector<std::byte>(mixings_.empty() ? 0 : fields_.front().type.bytes())};
}

std::optional<RandomStream> Pipeline::random_for(const Stage& stage, int64_t sample,
                                                 int64_t epoch) const {
  if (!seed_) return std::nullopt;
  // Counting on through the epochs gives each use of a sample a number of its own.
  return RandomStream{*seed_, stage.site, static_cast<uint64_t>((epoch * size()) + sample)};
}

/// Before a second change of size it calls `render_pass` with the framing so far, and goes on with
/// one of that result.
void Pipeline::reframe(Framing& framing, std::span<const Stage> stages, int64_t sample,
                       int64_t epoch, const auto& render_pass) const {
  for (const Stage& stage : stages) {
    if (stage.reframing == nullptr) continue;
    const Framing before = framing;
    const std::optional<RandomStream> random = random_for(stage, sample, epoch);
    stage.reframing->reframe(framing, random);
    if (framing.scalings() < 2 || version_ == 1) continue;
    if (before.height() * before.width() > Image::kMaxPixels) {
      throw BadSample(
          fmt::format("a resize makes it {}x{}, and an image may have at most {} pixels",
                      before.height(), before.width(), Image::kMaxPixels));
    }
    render_pass(before);
    framing = Framing(before.height(), before.width());
    stage.reframing->reframe(framing, random);
  }
}

std::optional<int> Pipeline::height_axis_of_map() const {
  for (const AlignedField& field : aligned_) {
    if (fields_[field.index()].role == Field::Role::target) return field.height_axis();
  }
  return std::nullopt;
}

Framing Pipeline::framing_of(int64_t height, int64_t width) const {
  Framing framing(height, width);
  for (const Stage& stage : stages_) {
    if (stage.reframing != nullptr) stage.reframing->reframe(framing, std::nullopt);
  }
  return framing;
}

/// Takes the first input through the reframings at the front. Returns the size that it had.
Region Pipeline::load_reframed(int64_t sample, int64_t epoch, std::byte* out,
                               Scratch& scratch) const {
  if (!source_.is_encoded) {
    scratch.stored.resize(source_.type.bytes());
    dataset_->read(sample, 0, scratch.stored.data());
  }
  return with_place(*dataset_, sample, 0, [&] {
    Raster raster = raster_of(source_, scratch.stored.data());
    std::optional<Image> encoded;
    if (source_.is_encoded) encoded = dataset_->image(sample, 0);
    const auto draw = [&](const Framing& pass, std::byte* to) {
      encoded ? render(*encoded, raster, pass, to) : render(raster, pass, to);
    };
    Framing framing =
        encoded ? encoded->framing() : Framing(raster.region.height, raster.region.width);
    const Region whole{0, 0, framing.height(), framing.width()};
    reframe(framing, std::span(stages_).first(reframings_), sample, epoch,
            [&](const Framing& pass) {
              std::byte* between = room_for_pass(scratch, raster.bytes(pass));
              draw(pass, between);
              encoded.reset();
              raster.data = between;
              raster.region = {0, 0, pass.height(), pass.width()};
            });
    require_size(framing, raster_of(reframings_ == 0 ? source_
                                                     : stages_[reframings_ - 1].transform->output())
                              .region);
    draw(framing, out);
    return whole;
  });
}

void Pipeline::load_mask(int64_t sample, int64_t epoch, size_t field, const Region& image,
                         std::byte* out, Scratch& scratch) const {
  const Field& stored = dataset_->fields()[field];
  Bitmap labels;
  Raster mask;
  if (stored.is_encoded) {
    with_place(*dataset_, sample, field, [&] {
      labels = dataset_->image(sample, field).labels();
      if (labels.region.height == image.height && labels.region.width == image.width) return;
      throw BadSample(fmt::format("the mask is {}x{}, but its image is {}x{}", labels.region.height,
                                  labels.region.width, image.height, image.width));
    });
    mask = {reinterpret_cast<const std::byte*>(labels.pixels.data()), labels.region,
            labels.bits == 8 ? DType::uint8 : DType::uint16};
  } else {
    scratch.stored.resize(stored.type.bytes());
    dataset_->read(sample, field, scratch.stored.data());
    mask = raster_of(stored, scratch.stored.data());
  }
  move_labels(mask, sample, epoch, reinterpret_cast<int64_t*>(out), scratch);
}

/// Writes each aligned field whose address is not null, and then clears that.
void Pipeline::load_aligned(int64_t sample, int64_t epoch, std::span<std::byte*> out,
                            Scratch& scratch) const {
  for (const AlignedField& field : aligned_) {
    std::byte* moved = std::exchange(out[field.index()], nullptr);
    if (moved == nullptr) continue;
    scratch.stored.resize(dataset_->fields()[field.index()].type.bytes());
    dataset_->read(sample, field.index(), scratch.stored.data());
    if (field.is_resampled()) {
      std::vector<std::optional<RandomStream>> randoms;
      for (const Stage& stage : stages_) {
        if (stage.moves_pixels()) randoms.push_back(random_for(stage, sample, epoch));
      }
      field.resample(scratch.stored.data(), randoms, scratch.passes, moved);
      continue;
    }
    const Raster numbers{reinterpret_cast<const std::byte*>(field.numbered_pixels().data()),
                         raster_of(source_).region, DType::int64};
    scratch.numbers.resize(field.moved_pixels());
    move_labels(numbers, sample, epoch, scratch.numbers.data(), scratch);
    field.gather(scratch.stored.data(), scratch.numbers, moved);
  }
}

/// Takes labels through every stage that moves pixels.
void Pipeline::move_labels(Raster mask, int64_t sample, int64_t epoch, int64_t* out,
                           Scratch& scratch) const {
  Framing framing(mask.region.height, mask.region.width);
  int64_t* rendered = nullptr;
  const auto render_pass = [&](const Framing& pass) {
    std::byte* between = room_for_pass(scratch, pass.height() * pass.width() * sizeof(int64_t));
    rendered = reinterpret_cast<int64_t*>(between);
    render_labels(mask, pass, rendered);
    mask = {between, {0, 0, pass.height(), pass.width()}, DType::int64};
  };
  for (const Stage& stage : stages_) {
    reframe(framing, {&stage, 1}, sample, epoch, render_pass);
    const auto* warping = dynamic_cast<const Warping*>(stage.transform.get());
    const std::optional<RandomStream> random = random_for(stage, sample, epoch);
    if (warping == nullptr || !random) continue;
    render_pass(framing);
    warping->move_labels(rendered, *random);
    framing = Framing(framing.height(), framing.width());
  }
  render_labels(mask, framing, out);
}

void Pipeline::load_alone(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                          Scratch& scratch) const {
  const auto before_stage = [&](size_t i) {
    return i == stages_.size() ? out.front() : scratch.stages[i % 2].data();
  };
  std::vector<std::byte*>& plain = scratch.addresses;
  plain.assign(out.begin(), out.begin() + std::ssize(dataset_->fields()));
  plain.front() = before_stage(reframings_);
  Region image;
  if (source_.is_encoded || reframings_ > 0)
    image = load_reframed(sample, epoch, std::exchange(plain.front(), nullptr), scratch);
  for (size_t field = 1; field < plain.size(); ++field) {
    if (fields_[field].is_mask && plain[field] != nullptr)
      load_mask(sample, epoch, field, image, std::exchange(plain[field], nullptr), scratch);
  }
  load_aligned(sample, epoch, plain, scratch);
  dataset_->read_fields(sample, plain);
  for (size_t i = reframings_; i < stages_.size(); ++i) {
    stages_[i].transform->apply(before_stage(i), before_stage(i + 1),
                                random_for(stages_[i], sample, epoch));
  }
}

bool Pipeline::load_or_skip(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                            Scratch& scratch) const {
  try {
    load_alone(sample, epoch, out, scratch);
    return true;
  } catch (const BadSample& fault) {
    if (skipped_ == nullptr) throw;
    const std::scoped_lock lock(skipped_->mutex);
    skipped_->faults.try_emplace(sample, fault.what());
    return false;
  }
}

void Pipeline::mix(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                   Scratch& scratch) const {
  const Fields& own = dataset_->fields();
  std::vector<std::byte*> partner(own.size());
  partner.front() = scratch.partner.data();
  for (size_t field = 0, next = own.size(); field < own.size(); ++field) {
    if (own[field].role == Field::Role::target) partner[field] = out[next++];
  }
  float& share = *reinterpret_cast<float*>(out.back());
  share = 0;
  for (const Stage& stage : mixings_) {
    const auto& mixing = static_cast<const Mixing&>(*stage.transform);
    const std::optional<RandomStream> random = random_for(stage, sample, epoch);
    if (!random || !mixing.chooses(*random)) continue;
    const PhiloxBlock draws =
        RandomStream{random->seed, random_site("data.partner"), random->step}.block(0);
    const auto other = static_cast<int64_t>(((uint64_t{draws[0]} << 32) | draws[1]) % size());
    if (!load_or_skip(other, epoch, partner, scratch)) break;
    share = mixing.mix(out.front(), partner.front(), *random);
    return;
  }
  for (size_t field = 1; field < own.size(); ++field) {
    if (partner[field] != nullptr) std::memcpy(partner[field], out[field], own[field].type.bytes());
  }
}

float Pipeline::load(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                     Scratch& scratch) const {
  if (source_.is_packed) return load_or_skip(sample, epoch, out, scratch) ? 1 : 0;
  int64_t bad = 0;
  while (!load_or_skip((sample + bad) % size(), epoch, out, scratch)) {
    if (++bad == std::min(size(), kMaxBadInARow)) {
      throw InputError(
          fmt::format("{} are bad, so nothing more is skipped: {}",
                      bad == size() ? "all samples" : fmt::format("{} samples in a row", bad),
                      skipped().at(sample)));
    }
  }
  if (fields_.back().role == Field::Role::mixture) mix(sample, epoch, out, scratch);
  return bad == 0 ? 1 : 0;
}

std::map<int64_t, std::string> Pipeline::skipped() const {
  if (skipped_ == nullptr) return {};
  const std::scoped_lock lock(skipped_->mutex);
  return skipped_->faults;
}

}  // namespace tutti

#include "core/graph/context.h"

#include <fmt/core.h>

#include <utility>

#include <atomic>
#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

TraceContext::Key& current_key() { return TraceContext::current().key; }

uint64_t next_global_batch_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

Tensor whole_number(int64_t value) { return Tensor::scalar(value, DType::int64); }

}  // namespace

std::string Site::label() const {
  if (phase == Phase::forward) return path;
  return fmt::format("{}{}({})", path, path.empty() ? "" : " ",
                     phase == Phase::backward ? "backward" : "recomputed");
}

TraceContext& TraceContext::current() {
  thread_local TraceContext context;
  return context;
}

ModulePath::ModulePath(std::string path)
    : ModulePath(Site{std::move(path), current_key().site.phase}) {}
ModulePath::ModulePath(Site site) : outer_(std::exchange(current_key().site, std::move(site))) {}
ModulePath::~ModulePath() { current_key().site = std::move(outer_); }
const std::string& ModulePath::current() { return current_key().site.path; }

void refuse(std::string_view op, std::string_view problem) {
  const std::string site = current_key().site.label();
  if (site.empty()) throw Error(fmt::format("{}: {}", op, problem));
  throw Error(fmt::format("{} in '{}': {}", op, site, problem));
}

TrainingMode::TrainingMode(bool training)
    : outer_(std::exchange(current_key().is_training, training)) {}
TrainingMode::~TrainingMode() { current_key().is_training = outer_; }
bool TrainingMode::active() { return current_key().is_training; }

GlobalBatch::GlobalBatch(Sum sum, Placement placement)
    : sum_(std::move(sum)),
      placement_(std::move(placement)),
      outer_(std::exchange(TraceContext::current().global_batch, this)),
      outer_id_(std::exchange(current_key().global_batch_id, next_global_batch_id())) {}

GlobalBatch::~GlobalBatch() {
  TraceContext::current().global_batch = outer_;
  current_key().global_batch_id = outer_id_;
}

const GlobalBatch* GlobalBatch::current() { return TraceContext::current().global_batch; }

// No training step has the number -1.
RandomKey::RandomKey(int64_t seed)
    : RandomKey(whole_number(seed), whole_number(-1), whole_number(0), 1) {}

RandomKey::RandomKey(Tensor seed, Tensor step, Tensor first_sample, int64_t samples)
    : seed_(std::move(seed)),
      step_(std::move(step)),
      first_sample_(std::move(first_sample)),
      samples_(samples),
      outer_(std::exchange(TraceContext::current().random_key, this)) {}

RandomKey RandomKey::for_tokens(const Tensor& tokens) {
  return {current().seed_, current().step_, tokens, tokens.count()};
}

RandomKey::~RandomKey() { TraceContext::current().random_key = outer_; }

RandomKey& RandomKey::current() {
  if (RandomKey* innermost = TraceContext::current().random_key) return *innermost;
  thread_local RandomKey fallback(0);
  return fallback;
}

Tensor RandomKey::draw(int64_t count) {
  const auto [site, operands] = reserve(count);
  return perform(op::RandomBits{count, site}, operands)[0];
}

RandomKey::Draw RandomKey::reserve(int64_t count) {
  if (!seed_.defined()) {
    refuse("random",
           "a compiled function would draw the same numbers at every call; make a RandomKey inside "
           "it, with an argument as its step");
  }
  const int64_t per_sample = samples_ > 0 && count % samples_ == 0 ? count / samples_ : 0;
  Tensor words = whole_number(per_sample);
  if (follows_tokens())
    words = perform(op::Broadcast{{samples_}}, perform(op::Reshape{{1}}, {words}))[0];
  const Tensor first_word =
      perform(op::Map{ScalarOp::multiply, DType::int64}, {first_sample_, words})[0];
  const std::string label = current_key().site.label();
  return {random_site(label, draws_[label]++), {seed_, step_, first_word}};
}

}  // namespace tutti

#include "core/context.h"

#include <fmt/core.h>

#include <utility>

#include "core/error.h"
#include "core/ops/elementwise.h"
#include "core/philox.h"
#include "core/trace.h"

namespace tutti {
namespace {

thread_local std::string module_path;
thread_local bool training_mode = false;
thread_local RandomKey* random_key = nullptr;
thread_local const GlobalBatch* global_batch = nullptr;

Tensor whole_number(int64_t value) { return Tensor::scalar(value, DType::int64); }

}  // namespace

ModulePath::ModulePath(std::string path) : outer_(std::exchange(module_path, std::move(path))) {}
ModulePath::~ModulePath() { module_path = std::move(outer_); }
const std::string& ModulePath::current() { return module_path; }

void refuse(std::string_view op, std::string_view problem) {
  if (module_path.empty()) throw Error(fmt::format("{}: {}", op, problem));
  // Outside any module, the backward pass has only its suffix.
  const std::string path = module_path.substr(module_path.starts_with(' ') ? 1 : 0);
  throw Error(fmt::format("{} in '{}': {}", op, path, problem));
}

TrainingMode::TrainingMode(bool training) : outer_(std::exchange(training_mode, training)) {}
TrainingMode::~TrainingMode() { training_mode = outer_; }
bool TrainingMode::active() { return training_mode; }

GlobalBatch::GlobalBatch(Sum sum)
    : sum_(std::move(sum)), outer_(std::exchange(global_batch, this)) {}
GlobalBatch::~GlobalBatch() { global_batch = outer_; }
const GlobalBatch* GlobalBatch::current() { return global_batch; }

// No training step has the number -1.
RandomKey::RandomKey(int64_t seed)
    : RandomKey(whole_number(seed), whole_number(-1), whole_number(0), 1) {}

RandomKey::RandomKey(Tensor seed, Tensor step, Tensor first_sample, int64_t samples)
    : seed_(std::move(seed)),
      step_(std::move(step)),
      first_sample_(std::move(first_sample)),
      samples_(samples),
      outer_(std::exchange(random_key, this)) {}

RandomKey::~RandomKey() { random_key = outer_; }

RandomKey& RandomKey::current() {
  if (random_key != nullptr) return *random_key;
  thread_local RandomKey fallback(0);
  return fallback;
}

Tensor RandomKey::draw(int64_t count) {
  if (!seed_.defined()) {
    refuse("random",
           "a compiled function would draw the same numbers at every call; make a RandomKey inside "
           "it, with an argument as its step");
  }
  const int64_t per_sample = samples_ > 0 && count % samples_ == 0 ? count / samples_ : 0;
  const uint64_t site = random_site(module_path, draws_[module_path]++);
  return perform(op::RandomBits{count, site}, {seed_, step_, first_sample_ * per_sample})[0];
}

}  // namespace tutti

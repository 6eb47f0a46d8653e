#include "io/data/jinja/runtime/budget.h"

namespace tutti::jinja {
namespace {

// Null during parsing, whose cost follows the size of the source.
thread_local Budget* current_budget = nullptr;

}  // namespace

// Real templates scan or copy the whole chat for each message, hence the product.
Budget::Budget(size_t input_bytes, size_t messages)
    : max_steps_(5'000'000 + input_bytes * (32 + messages / 16)),
      max_value_bytes_((size_t{16} << 20) + 32 * input_bytes),
      max_live_bytes_(8 * max_value_bytes_) {
  current_budget = this;
}

Budget::~Budget() { current_budget = nullptr; }

void Budget::spend(size_t steps) {
  Budget* budget = current_budget;
  if (budget && (budget->steps_ += steps) > budget->max_steps_) {
    fail("the template takes more than {} steps", budget->max_steps_);
  }
}

void Budget::check_size(size_t count, size_t bytes_each) {
  const Budget* budget = current_budget;
  size_t bytes = 0;
  const bool overflows = __builtin_mul_overflow(count, bytes_each, &bytes);
  if (budget && (overflows || bytes > budget->max_value_bytes_)) {
    fail("the template makes a text or a list of more than {} bytes", budget->max_value_bytes_);
  }
}

Allocation::~Allocation() {
  if (budget_) budget_->live_bytes_ -= bytes_;
}

void Allocation::grow(size_t bytes) {
  budget_ = current_budget;
  if (!budget_) return;
  bytes_ += bytes;
  budget_->live_bytes_ += bytes;
  Budget::spend(bytes / 64);
  Budget::check_size(bytes_);
  if (budget_->live_bytes_ > budget_->max_live_bytes_) {
    fail("the template holds more than {} bytes", budget_->max_live_bytes_);
  }
}

}  // namespace tutti::jinja

#include "core/base/profile.h"

#include <atomic>
#include <chrono>
#include <mutex>
#include <utility>

namespace tutti {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Recording {
  std::atomic<bool> is_on = false;
  std::mutex mutex;
  double origin = 0;
  std::vector<Span> spans;
};

Recording& recording() {
  static Recording only;
  return only;
}

}  // namespace

void start_profile() {
  const std::scoped_lock lock(recording().mutex);
  recording().spans.clear();
  recording().origin = now();
  recording().is_on = true;
}

bool is_profiling() { return recording().is_on.load(std::memory_order_relaxed); }

std::vector<Span> stop_profile() {
  const std::scoped_lock lock(recording().mutex);
  recording().is_on = false;
  return std::exchange(recording().spans, {});
}

Timed::Timed(Span span) : span_(std::move(span)) { span_->start = now(); }

Timed::Timed(Span::Kind kind, std::string_view name) {
  if (is_profiling()) span_ = {.kind = kind, .name = std::string(name), .start = now()};
}

Timed::~Timed() {
  if (!span_) return;
  span_->seconds = now() - span_->start;
  const std::scoped_lock lock(recording().mutex);
  span_->start -= recording().origin;
  if (recording().is_on && span_->start >= 0) recording().spans.push_back(std::move(*span_));
}

}  // namespace tutti

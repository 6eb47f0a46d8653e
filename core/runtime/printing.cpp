#include <fmt/core.h>

#include <algorithm>
#include <ostream>

#include "core/runtime/debugging.h"
#include "core/runtime/host_call.h"

namespace tutti {
namespace {

constexpr int64_t kMostShownInFull = 1000;
constexpr int64_t kShownAtEachEnd = 3;

class Printer {
 public:
  explicit Printer(const Tensor& x) : x_(x.backend().is_host() ? x : x.to(cpu_backend())) {}

  /// The first pass finds how wide the columns are.
  std::string run() {
    nested(0, 0);
    return nested(0, 0);
  }

 private:
  std::string element(int64_t offset) {
    const DType dtype = x_.dtype();
    const Scalar value =
        Scalar::load(dtype, x_.data() + (offset * static_cast<int64_t>(size_of(dtype))));
    std::string text = value.natural() != 0 ? "true" : "false";
    if (is_floating(dtype)) text = fmt::format("{:.6g}", value.real());
    if (is_integer(dtype))
      text = is_unsigned(dtype) ? std::to_string(value.natural()) : std::to_string(value.integer());
    width_ = std::max(width_, text.size());
    return fmt::format("{:>{}}", text, width_);
  }

  std::string nested(int axis, int64_t offset) {
    if (axis == x_.rank()) return element(offset);
    const int inner_axes = x_.rank() - 1 - axis;
    const std::string gap =
        inner_axes == 0 ? ", " : "," + std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
    const int64_t size = x_.size(axis);
    const bool skips = x_.count() > kMostShownInFull && size > 2 * kShownAtEachEnd;
    std::string text = "[";
    for (int64_t i = 0; i < size; ++i) {
      if (i > 0) text += gap;
      if (skips && i == kShownAtEachEnd) {
        text += "..." + gap;
        i = size - kShownAtEachEnd;
      }
      text += nested(axis + 1, offset + (i * x_.layout().strides[axis]));
    }
    return text + "]";
  }

  Tensor x_;
  size_t width_ = 0;
};

}  // namespace

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "undefined";
  const std::string type = to_string(x.type());
  if (x.is_traced()) return "traced " + type;
  const std::string place = x.backend().is_host() ? "" : " on " + x.backend().name();
  if (x.count() == 0) return type + place + " []";
  return type + place + (x.rank() > 1 ? "\n" : " ") + Printer(x).run();
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }

void print(std::string label, const Tensor& x) {
  host_call("print", {x}, {}, [label = std::move(label)](const Tensors& shown, const Tensors&) {
    fmt::print(stderr, "{}: {}\n", label, to_string(shown[0]));
  });
}

}  // namespace tutti

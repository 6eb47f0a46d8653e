#include "autograd/custom_function.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/custom_gradient.h"

namespace tutti {
namespace {

Backward checked(const CustomFunction& function) {
  return [function](const Tensors& x, const Tensors& y, const Tensors& dy) {
    Tensors dx = function.backward(x, y, dy);
    if (dx.size() != x.size()) {
      refuse(function.name,
             fmt::format("its backward gave {} gradients for {} operands", dx.size(), x.size()));
    }
    for (size_t i = 0; i < x.size(); ++i) {
      if (!dx[i].defined() || dx[i].type() == x[i].type()) continue;
      refuse(function.name, fmt::format("its backward gave {} for operand {}, which is {}",
                                        to_string(dx[i].type()), i, to_string(x[i].type())));
    }
    return dx;
  };
}

}  // namespace

Tensors CustomFunction::operator()(const Tensors& operands) const {
  if (name.empty() || !forward || !backward)
    refuse("custom function", "it needs a name, a forward and a backward");
  Tensors results = forward(operands);
  if (Trace::current() == nullptr) return results;
  results.insert(results.begin(), operands.begin(), operands.end());
  return perform(op::CustomGradient{name, static_cast<int>(operands.size()),
                                    std::make_shared<Backward>(checked(*this))},
                 results);
}

}  // namespace tutti

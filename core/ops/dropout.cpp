#include "core/ops/dropout.h"

#include <fmt/core.h>

#include <cmath>

#include "core/graph/context.h"
#include "core/ops/elementwise.h"
#include "core/ops/random_words.h"

namespace tutti {

Tensor dropout(const Tensor& x, double probability) {
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    refuse("dropout", fmt::format("the probability must be from 0 to 1, not {}", probability));
  }
  if (!TrainingMode::active() || probability == 0) return x;
  return dropped_by(RandomKey::current().draw(x.count()), x, probability);
}

}  // namespace tutti

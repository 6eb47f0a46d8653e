#pragma once

// Takes apart a loss that a model has averaged itself, so that it can be averaged over the global
// batch instead.

#include "models/losses/loss.h"

namespace tutti {

/// The terms of a traced scalar loss. Each part that is divided by a count of the batch's targets
/// has that count for its weight. The rest is a mean over samples, whose weight is `samples`.
LossTerms terms_of_own_mean(const Tensor& loss, const Tensor& samples);

}  // namespace tutti

#pragma once

// Row-sparse gradients of embedding tables. train/step/row_updater.h exchanges and applies them.

#include <optional>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A gradient that is zero but in some rows. A row may be listed many times, and those add up.
struct RowGradient {
  Tensor rows;    ///< int64[n]
  Tensor values;  ///< [n, ...]
};

/// Given what `grad` returned for a table that was read only through `take` along axis 0, the same
/// gradient as rows. Otherwise nothing. If only the rows are used, the whole is never computed.
std::optional<RowGradient> as_rows(const Tensor& gradient);

}  // namespace tutti
#pragma GCC visibility pop

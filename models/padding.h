#pragma once

// How each kind of layer in a list keeps padding out of its result.

#include "autograd/module.h"
#include "core/options/setting.h"

namespace tutti {

/// What flows between the layers of a list. Where there is padding, the values mean nothing.
struct Padded {
  Tensor values;
  Tensor padding;  ///< bool [N, L], or undefined if it is not known.
  int axis = 1;    ///< The one of `values` that has the L positions.
};

/// Applies a layer that was built from these settings of a list. An `embedding` with a `padding`
/// token adds that to the padding. After a layer that loses track of the positions, it is not
/// known.
Padded apply_to_padded(Module& layer, const Setting& settings, const Padded& x);

}  // namespace tutti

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

/// Applies a layer that was built from the settings. After one that loses track of the positions,
/// the padding is not known.
using PaddingRule = Padded(Module& layer, const Setting& settings, const Padded& x);

namespace padding_rules {
PaddingRule in_place;
PaddingRule channels_first;
PaddingRule channels_last;
PaddingRule told_of_padding;
PaddingRule without_axis;
PaddingRule global_pool;
PaddingRule windowed;
PaddingRule extended;
PaddingRule upsampled;
PaddingRule batch_normalized;
PaddingRule group_normalized;
/// Adds the layer's own `padding` token to the padding.
PaddingRule embedded;
}  // namespace padding_rules

/// The traits of an entry of `layers()`.
struct LayerTraits {
  PaddingRule* padding = padding_rules::in_place;
  bool finds_padding = false;  ///< Whether the rule also applies where no padding is known yet.
};

}  // namespace tutti

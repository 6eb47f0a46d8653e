#pragma once

// Builds layers from a list in the config, with their input sizes inferred, for the model
// `sequential` and the layers that nest others.

#include "models/layers/containers.h"
#include "models/networks/networks.h"
#include "models/networks/padding.h"

namespace tutti {

/// Declares a list of `layers()`.
Option layer_list(std::string name, std::string help);

/// The layers of such a list, which hand on to each other where the padding is.
class LayerList : public Sequential {
 public:
  /// Builds each layer for what the one before it gives. Rejects the first that does not fit.
  LayerList(Setting list, TensorType sample);

  Padded apply(Padded x) const;

 protected:
  Tensor forward(const Tensor& x) override { return apply({x}).values; }

 private:
  Setting list_;
};

}  // namespace tutti

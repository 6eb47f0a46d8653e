#pragma once

#include "core/options/registry.h"
#include "models/layers/containers.h"
#include "models/padding.h"

namespace tutti {

/// The layers that a config can list. Each is built for the type of one sample of its input.
Registry<Module, const TensorType&>& layers();

/// Declares a list of them.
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

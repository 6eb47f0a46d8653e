#include <fmt/core.h>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/elementwise.h"
#include "models/networks/families.h"
#include "models/networks/layer_list.h"

namespace tutti::families {
namespace {

/// Only an embedding takes integers as they are.
TensorType as_taken(const Setting& list, TensorType sample) {
  if (!list.items().front()["name"].is("embedding")) sample.dtype = DType::float32;
  return sample;
}

class ListedNetwork : public LayerList {
 public:
  ListedNetwork(const Setting& settings, const TensorType& sample)
      : LayerList(settings["layers"], sample), dtype_(sample.dtype) {
    if (!settings["padding"].is_null() && sample.rank() == 1 && is_integer(dtype_))
      padding_ = settings["padding"].integer();
    if (settings["context"].is_null()) return;
    context_ = settings["context"].integer();
    require_other_lengths(settings["context"], sample);
  }

  std::optional<int64_t> longest_sequence() const override { return context_; }

 private:
  /// Otherwise a layer that is sized for the data's length would fail only in the export.
  void require_other_lengths(const Setting& context, TensorType batch) {
    if (batch.rank() == 0) context.reject("the samples have no axis that could be a sequence");
    batch.shape.insert(batch.shape.begin(), 1);
    for (const int64_t length : {context.integer(), std::max<int64_t>(context.integer() - 1, 1)}) {
      batch.shape[1] = length;
      try {
        trace([this](const Tensors& x) { return Tensors{LayerList::forward(x[0])}; }, {batch});
      } catch (const Error& misfit) {
        context.reject(
            fmt::format("the layers do not take a length of {}: {}", length, misfit.what()));
      }
    }
  }

  Tensor forward(const Tensor& x) override {
    return apply({cast(x, dtype_), padding_ ? equal(cast(x, DType::int64), *padding_) : Tensor()})
        .values;
  }

  DType dtype_;
  std::optional<int64_t> context_;
  std::optional<int64_t> padding_;
};

}  // namespace

void add_sequential(Networks& known) {
  known.add({"sequential",
             "A list of layers, each sized for what the one before it gives.",
             {layer_list("layers", "The layers, in order.").at_least(1),
              width("context", "If a sample's first axis may have any length, the longest.")
                  .defaults_to(nullptr),
              option::integer("padding",
                              "The token that the layers pass over. By default it is the data's.")
                  .at_least(0)
                  .defaults_to(nullptr)}},
            [](const Setting& settings, const TensorTypes& samples) {
              return std::make_unique<ListedNetwork>(
                  settings, as_taken(settings["layers"], only_input(settings, samples)));
            });
}

}  // namespace tutti::families

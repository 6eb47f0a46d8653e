#include "models/adapters/reference.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

class ReadingCopies final : public TraceHook {
 public:
  explicit ReadingCopies(const std::map<Variable, Variable>& copies) : copies_(copies) {}

  Tensor on_read(const Variable& variable, const Tensor& value) override {
    const auto found = copies_.find(variable);
    return found != copies_.end() ? found->second.value() : value;
  }

 private:
  const std::map<Variable, Variable>& copies_;
};

}  // namespace

WithReference::WithReference(std::unique_ptr<Module> model, Module& base)
    : Adapter(std::move(model)), base_(base) {
  for (const Variable& weight : base.parameters()) {
    if (weight.is_frozen()) continue;
    copies_[weight] = parameter("reference." + weight.name(), weight.type().shape, zeros);
    copies_[weight].set_frozen(true);
  }
}

void WithReference::copy_weights() const {
  for (const auto& [weight, copy] : copies_) copy.load(weight.lazy());
}

Tensor WithReference::reference(const Tensors& inputs) const {
  const ReadingCopies hook(copies_);
  return base_.call(inputs)[0];
}

Variables WithReference::fresh_state() const {
  Variables fresh = model().fresh_state();
  for (const auto& [weight, copy] : copies_) fresh.push_back(copy);
  return fresh;
}

}  // namespace tutti

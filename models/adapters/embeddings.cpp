#include "models/adapters/embeddings.h"

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "models/adapters/adapter.h"
#include "models/layers/linear.h"

namespace tutti {
namespace {

class WithEmbeddings final : public Adapter {
 public:
  // A rare category's row hardly trains, so it starts too small to matter.
  WithEmbeddings(std::unique_ptr<Module> model, const CategoryEmbeddings& embeddings)
      : Adapter(std::move(model)),
        width_(embeddings.columns * embeddings.width()),
        table_(add<Embedding>("category_embeddings", embeddings.rows, embeddings.width(),
                              init::normal(0.01), 0)) {}

  std::vector<std::string> input_names() const override { return {"input", "categories"}; }
  Variables fresh_state() const override { return model().fresh_state(); }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    return model().call(
        {concat({inputs[0], reshape(table_(inputs[1]), {inputs[0].size(0), width_})}, 1)});
  }

  int64_t width_;
  Embedding& table_;
};

}  // namespace

int64_t CategoryEmbeddings::width() const {
  return std::clamp<int64_t>(
      std::llround(std::sqrt(static_cast<double>(rows) / static_cast<double>(columns))), 4, 32);
}

std::unique_ptr<Module> with_embeddings(std::unique_ptr<Module> model,
                                        const CategoryEmbeddings& embeddings) {
  return std::make_unique<WithEmbeddings>(std::move(model), embeddings);
}

}  // namespace tutti

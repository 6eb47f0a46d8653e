#pragma once

// Layers that are linear in their weight.

#include "core/ops/convolution.h"
#include "models/layers/initializers.h"

#pragma GCC visibility push(default)
namespace tutti {

enum class Bias : bool { no, yes };
/// Whether training exchanges and updates a table whole, or only the rows that a step looks up.
enum class Gradient : bool { dense, sparse };

/// A layer with a `weight`, and perhaps a `bias`.
class Affine : public Module {
 public:
  Tensor weight() const { return weight_; }
  /// Undefined if there is none.
  Tensor bias() const { return bias_.defined() ? bias_.value() : Tensor(); }

 protected:
  /// What `initial` leaves open starts as in PyTorch, whose fan-in is the size of `weight[0]`.
  Affine(const Shape& weight, const Shape& bias, Bias has_bias, const Initial& initial,
         WeightLayout layout = WeightLayout::none);

  bool is_frozen() const { return weight_.is_frozen() && (!bias_.defined() || bias_.is_frozen()); }
  void set_gradient(Gradient gradient) const {
    weight_.set_sparse_gradient(gradient == Gradient::sparse);
  }

 private:
  Variable weight_;
  Variable bias_;
};

class Linear : public Affine {
 public:
  Linear(int64_t inputs, int64_t outputs, Bias bias = Bias::yes, const Initial& initial = {});

 private:
  Tensor forward(const Tensor& x) override;
};

/// Over as many spatial axes as `window` has sizes: {3, 3} makes PyTorch's `Conv2d`.
class Conv : public Affine {
 public:
  Conv(int64_t inputs, int64_t outputs, const Shape& window, ConvOptions options = {},
       Bias bias = Bias::yes, const Initial& initial = {});

 private:
  Tensor forward(const Tensor& x) override;

  ConvOptions options_;
};

class ConvTranspose : public Affine {
 public:
  ConvTranspose(int64_t inputs, int64_t outputs, const Shape& window, ConvOptions options = {},
                Bias bias = Bias::yes, const Initial& initial = {}, Shape output_padding = {0});

 private:
  Tensor forward(const Tensor& x) override;

  ConvOptions options_;
  Shape output_padding_;
};

/// Gives each integer its row of a table. The row of `padding` starts as zeros and is not trained.
class Embedding : public Affine {
 public:
  Embedding(int64_t vocabulary, int64_t width, const Initializer& initializer = init::normal(1),
            std::optional<int64_t> padding = std::nullopt, Gradient gradient = Gradient::dense);

 private:
  Tensor forward(const Tensor& tokens) override;

  std::optional<int64_t> padding_;
};

/// A linear layer on sparse rows, which it takes as `indices` and `values` [N, L], padded with the
/// value 0. Its weight is [inputs, outputs], so that each feature has a row.
class SparseLinear : public Affine {
 public:
  SparseLinear(int64_t inputs, int64_t outputs, Bias bias = Bias::yes,
               Gradient gradient = Gradient::sparse, const Initial& initial = {});

  std::vector<std::string> input_names() const override { return {"indices", "values"}; }

 private:
  Tensors forward_all(const Tensors& inputs) override;
};

/// Adds a learnt vector for each position to x [N, L, width], for any L up to `context`.
class PositionEmbedding : public Affine {
 public:
  PositionEmbedding(int64_t context, int64_t width,
                    const Initializer& initializer = init::normal(1));

 private:
  Tensor forward(const Tensor& x) override;
};

/// A leaky ReLU that learns one slope, or one for each channel of x [N, C, ...].
class PRelu : public Affine {
 public:
  explicit PRelu(int64_t slopes = 1, double first_slope = 0.25);

 private:
  Tensor forward(const Tensor& x) override;
};

}  // namespace tutti
#pragma GCC visibility pop

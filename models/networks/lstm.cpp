// A recurrent language model, as in Zaremba et al. (2014), "Recurrent Neural Network
// Regularization". Its layers start as PyTorch's do.

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

Cell cell_of(const Setting& name) {
  if (name.is("lstm")) return Cell::lstm;
  if (name.is("gru")) return Cell::gru;
  return name.is("relu") ? Cell::relu : Cell::tanh;
}

class LanguageModel : public Module {
 public:
  explicit LanguageModel(const Setting& settings)
      : vocabulary_(settings["vocabulary"].integer()),
        width_(settings["width"].integer()),
        rate_(settings["dropout"].real()),
        embedding_(add<Embedding>("embedding", vocabulary_, width_)),
        rnn_(add<Recurrent>(
            "rnn", cell_of(settings["cell"]), width_, width_,
            RecurrentOptions{.depth = settings["depth"].integer(), .dropout = rate_})),
        head_(add<Linear>("head", width_, vocabulary_)) {}

  std::optional<int64_t> longest_sequence() const override { return kAnyLength; }
  TensorTypes memory_types() const override { return rnn_.memory_types(); }

 private:
  Tensors forward_all(const Tensors& inputs) override {
    Tensors flow = inputs;
    flow.at(0) = dropout(embedding_(flow.at(0)), rate_);
    flow = rnn_.call(flow);
    flow[0] = head_(dropout(flow[0], rate_));
    return flow;
  }

  int64_t vocabulary_;
  int64_t width_;
  double rate_;
  Embedding& embedding_;
  Recurrent& rnn_;
  Linear& head_;
};

}  // namespace

void add_lstm(Networks& known) {
  known.add({"lstm",
             "Recurrent layers that predict each next token.",
             {vocabulary(),
              option::choice("cell", "The kind of layer. `tanh` and `relu` are plain RNNs.",
                             {"lstm", "gru", "tanh", "relu"})
                  .defaults_to("lstm"),
              width("width", "The embedding size and the hidden size.").defaults_to(256),
              depth("Recurrent layers.").defaults_to(2),
              dropout_rate("Dropout rate before, between and after the recurrent layers.")}},
            on_tokens<LanguageModel>);
}

}  // namespace tutti::families

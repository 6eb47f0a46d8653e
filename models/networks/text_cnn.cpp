// Kim (2014), "Convolutional Neural Networks for Sentence Classification": its CNN-rand.

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

class TextCnn : public Module {
 public:
  explicit TextCnn(const Setting& settings)
      : windows_(settings["windows"].integers()),
        rate_(settings["dropout"].real()),
        padding_(settings["padding"].is_null() ? 0 : settings["padding"].integer()),
        embedding_(add<Embedding>("embedding", settings["vocabulary"].integer(),
                                  settings["width"].integer(), init::within(0.25))) {
    const int64_t filters = settings["filters"].integer();
    auto& list = add<Sequential>("convs");
    for (const int64_t window : windows_) {
      convolutions_.push_back(
          &list.append<Conv>(settings["width"].integer(), filters, Shape{window}));
    }
    head_ = &add<Linear>("head", filters * std::ssize(windows_), settings["outputs"].integer());
  }

  std::optional<int64_t> longest_sequence() const override { return kAnyLength; }

 private:
  /// A window counts if it starts on a token, and sees zeros past the text's end. So it makes no
  /// difference how much padding follows.
  Tensor forward(const Tensor& tokens) override {
    const Tensor is_padding = unsqueeze(equal(cast(tokens, DType::int64), padding_), 2);
    const Tensor embedded = where(is_padding, 0, embedding_(tokens));
    Tensors features;
    for (size_t i = 0; i < windows_.size(); ++i) {
      const Tensor maps = (*convolutions_[i])(transpose(pad(embedded, 1, 0, windows_[i] - 1)));
      features.push_back(max(where(is_padding, 0, relu(transpose(maps))), {1}));
    }
    return (*head_)(dropout(concat(features, 1), rate_));
  }

  Shape windows_;
  double rate_;
  int64_t padding_;
  Embedding& embedding_;
  std::vector<Conv*> convolutions_;
  Linear* head_ = nullptr;
};

}  // namespace

void add_text_cnn(Networks& known) {
  known.add(
      {"text_cnn",
       "Classifies a text of any length by the strongest response of each filter.",
       {vocabulary(), width("width", "The embedding size.").defaults_to(300),
        widths("windows", "How many tokens each set of filters spans.", {3, 4, 5}).at_least(1),
        width("filters", "Filters for each window.").defaults_to(100),
        dropout_rate("Dropout rate before the classifier.", 0.5), outputs(),
        option::integer("padding",
                        "The token that is padding. By default it is the data's, or else 0.")
            .at_least(0)
            .defaults_to(nullptr)}},
      on_tokens<TextCnn>);
}

}  // namespace tutti::families

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/pipeline.h"
#include "train/tasks/built_in.h"
#include "train/tasks/probes.h"
#include "train/tasks/supervised.h"

namespace tutti {
namespace {

/// Picks a class by its logit, given a uniform number in [0, 1).
int64_t draw(std::vector<double> logits, double temperature, double uniform) {
  const auto likeliest = std::ranges::max_element(logits);
  const double peak = *likeliest;
  if (temperature == 0 || !std::isfinite(peak)) return likeliest - logits.begin();
  double total = 0;
  for (double& logit : logits) logit = total += std::exp((logit - peak) / temperature);
  const auto found = std::ranges::upper_bound(logits, uniform * total) - logits.begin();
  return std::min(found, std::ssize(logits) - 1);
}

class LanguageModel final : public Supervised {
 public:
  LanguageModel(const Setting& settings, Parts& parts)
      : Supervised(parts),
        settings_(settings),
        is_of_bytes_(parts.config["data"]["train"]["format"].is("text") &&
                     parts.config["data"]["train"]["tokenizer"].is_null()) {
    const TensorTypes inputs = input_types(fields());
    if (inputs.size() != 1 || inputs[0].rank() != 1 || !is_integer(inputs[0].dtype)) {
      settings.reject(
          fmt::format("a language model takes one sequence of tokens, but the samples are ({})",
                      to_string(fields())));
    }
    if (settings["carry_state"].flag() && model().memory_types().empty())
      settings["carry_state"].reject(
          "this model hands on no recurrent state, as no list of layers does; set 'model.name: "
          "lstm', whose 'cell' may also be gru, or remove the key");
    if (const Setting& prompt = settings["prompt"]; prompt.kind() == Setting::Kind::scalar) {
      if (!is_of_bytes_)
        prompt.reject("the data's tokens are not bytes, so give a list of token numbers");
      if (prompt.text().empty()) prompt.reject("it needs at least one byte");
      for (const char byte : prompt.text()) prompt_.push_back(static_cast<uint8_t>(byte));
    } else {
      prompt_ =
          prompt.is_null() ? std::vector<int64_t>{is_of_bytes_ ? '\n' : 0} : prompt.integers();
    }
  }

  TensorTypes memory_types() const override {
    return settings_["carry_state"].flag() ? model().memory_types() : TensorTypes();
  }
  std::vector<std::string> usual_metrics() const override { return {"perplexity"}; }
  bool makes_samples() const override { return settings_["sample_length"].integer() > 0; }

  void check(const Pipeline& data, int64_t samples) const override {
    Supervised::check(data, samples);
    dry_run(0, samples, [this](const Assessment& assessment) {
      if (!assessment.classification)
        settings_.reject("a language model needs a loss on classes, such as cross_entropy");
      if (const int64_t vocabulary = assessment.classification->logits.size(1);
          std::ranges::max(prompt_) >= vocabulary)
        settings_["prompt"].reject(
            fmt::format("it holds a token outside the vocabulary of {}", vocabulary));
    });
  }

  std::vector<std::string> probe(const Pipeline& data) const override {
    // A target that is not a sequence is the token after all the input.
    if (fields().size() != 2 || fields()[0].type.shape != fields()[1].type.shape)
      return Supervised::probe(data);
    constexpr int64_t kShortLength = 8;
    const int64_t length = fields()[0].type.shape[0];
    bool cheats = false;
    try {
      cheats = sees_ahead(std::min(length, kShortLength));
    } catch (const Error&) {
      cheats = sees_ahead(length);  // It takes only the length that it was built for.
    }
    if (cheats) {
      model_settings().reject(
          "it sees the tokens that it is to predict, so it would learn to copy them; set 'causal: "
          "true' on attention, leave out 'bidirectional', and pad convolutions only at the front");
    }
    return {};
  }

  // Each token comes from a window of the latest ones. The model is causal, so what fills the rest
  // of a window does not matter, and one program serves all.
  Sample make_sample(int64_t seed, Backend& backend) const override {
    const TensorType& input = fields().front().type;
    Compiled next_logits(
        [&](const Tensors& x) {
          const RandomKey key(seed);
          return Tensors{take(model().call({cast(x[0], input.dtype)})[0], 1, x[1])};
        },
        backend);
    const RandomStream random{static_cast<uint64_t>(seed), random_site("task.sample"), 0};
    std::vector<int64_t> tokens = prompt_;
    const int64_t total = std::ssize(tokens) + settings_["sample_length"].integer();
    const int64_t width = std::min(input.shape[0], total);
    while (std::ssize(tokens) < total) {
      std::vector<int64_t> window(tokens.end() - std::min(width, std::ssize(tokens)), tokens.end());
      const Tensor last = Tensor::from<int64_t>({1}, {std::ssize(window) - 1});
      window.resize(width);
      const Tensors& logits =
          next_logits({Tensor::from({1, width}, window).to(backend), last.to(backend)});
      tokens.push_back(draw(logits[0].values(), settings_["temperature"].real(),
                            random.word(tokens.size()) * 0x1p-32));
    }
    return {".txt", is_of_bytes_ ? std::string(tokens.begin(), tokens.end())
                                 : fmt::format("{}\n", fmt::join(tokens, " "))};
  }

 private:
  /// Whether another last token changes what the model predicts before it.
  bool sees_ahead(int64_t length) const {
    if (length < 2 || model().is_causal()) return false;
    Compiled earlier_logits(
        [&](const Tensors& x) {
          const RandomKey key(0);
          const Tensors batch{cast(x[0], fields()[0].type.dtype),
                              zeros({fields()[1].type.dtype, {1, length}}),
                              ones({DType::float32, {1}})};
          const std::optional<Classification> rows = assess(0, batch, {}).classification;
          if (!rows) refuse("language_model", "it needs a loss on classes");
          return Tensors{slice(rows->logits, 0, 0, length - 1)};
        },
        cpu_backend(), {.streams_weights = true});
    // Three kinds of token, so that two still differ if one is padding.
    int64_t kinds = 3;
    dry_run(0, 1, [&](const Assessment& batch) {
      if (batch.classification) kinds = std::min(kinds, batch.classification->logits.size(1));
    });
    std::vector<int64_t> tokens;
    for (int64_t i = 0; i < length; ++i) tokens.push_back(i % kinds);
    const Tensor before = earlier_logits({Tensor::from({1, length}, tokens)})[0].clone();
    tokens.back() = length % kinds;
    return differ(before, earlier_logits({Tensor::from({1, length}, tokens)})[0]);
  }

  Setting settings_;
  bool is_of_bytes_;
  std::vector<int64_t> prompt_;
};

}  // namespace

void add_language_model_task(Registry<Task, Task::Parts&>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"language_model",
       "Predicts each next token, and writes some text at each evaluation.",
       {flag("carry_state",
             "Truncated back-propagation through time: each step starts from the state that the "
             "last one left.")
            .defaults_to(false),
        either(
            "prompt",
            "What a sample starts with: text, or token numbers. By default a line end, or token 0.",
            {text(), list({}, {}, integer().at_least(0)).at_least(1)})
            .defaults_to(nullptr)
            .operational(),
        integer("sample_length", "Tokens to write after the prompt.")
            .defaults_to(200)
            .at_least(0)
            .at_most(1e6)
            .operational(),
        real("temperature", "Divides the logits of a sample. At 0 the likeliest token wins.")
            .defaults_to(0.8)
            .at_least(0)
            .operational()}},
      [](const Setting& settings, Task::Parts& parts) {
        return std::make_unique<LanguageModel>(settings, parts);
      });
}

}  // namespace tutti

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
#include "train/probes/probes.h"
#include "train/tasks/built_in.h"
#include "train/tasks/generation.h"
#include "train/tasks/packed_tasks.h"
#include "train/tasks/supervised.h"

namespace tutti {
namespace {

class LanguageModel final : public Supervised {
 public:
  LanguageModel(const Setting& settings, Parts& parts)
      : Supervised(parts),
        settings_(settings),
        tokenizer_(tokenizer_of_model(model_settings(), parts.preparation)) {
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
    const Setting& prompt = settings["prompt"];
    if (prompt.kind() == Setting::Kind::list) {
      prompt_ = prompt.integers();
    } else if (tokenizer_) {
      tokenizer_->tokenizer().tokenize(prompt.is_null() ? "\n" : prompt.text(), prompt_);
    } else if (!prompt.is_null()) {
      prompt.reject(
          "the data's tokens are not bytes, and there is no tokenizer, so give a list of token "
          "numbers");
    }
    if (prompt_.empty() && !prompt.is_null()) prompt.reject("it needs at least one byte");
    if (prompt_.empty()) prompt_ = {0};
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
    require_one_meaning(data);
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

  Sample make_sample(int64_t seed, Backend& backend) const override {
    const TensorType& input = fields().front().type;
    TokenIds tokens = prompt_;
    generate(model(), {prompt_},
             {.max_tokens = settings_["sample_length"].integer(),
              .sampling = {.temperature = settings_["temperature"].real()},
              .seed = static_cast<uint64_t>(seed),
              .window = input.shape[0],
              .token_type = input.dtype},
             backend, [&](size_t /*prompt*/, int64_t token) { tokens.push_back(token); });
    if (!tokenizer_) return {".txt", fmt::format("{}\n", fmt::join(tokens, " "))};
    std::string text;
    for (const int64_t id : tokens) text += tokenizer_->tokenizer().spelling(id);
    return {".txt", text};
  }

 private:
  /// Whether another last token changes what the model predicts before it.
  bool sees_ahead(int64_t length) const {
    if (length < 2 || model().is_causal()) return false;
    const Function all_but_last = [&](const Tensors& x) {
      const RandomKey key(0);
      const Tensors batch{cast(x[0], fields()[0].type.dtype),
                          zeros({fields()[1].type.dtype, {1, length}}),
                          ones({DType::float32, {1}})};
      const std::optional<Classification> rows = assess(0, batch, {}).classification;
      if (!rows) refuse("language_model", "it needs a loss on classes");
      return Tensors{slice(rows->logits, 0, 0, length - 1)};
    };
    Compiled earlier_logits(with_usual_weights(model(), all_but_last), cpu_backend(),
                            {.streams_weights = true});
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
  std::optional<ChatTokenizer> tokenizer_;
  std::vector<int64_t> prompt_;
};

}  // namespace

void add_language_model_task(Registry<Task, Task::Parts&>& registry) {
  using namespace option;  // Every line here is a declaration.
  const auto with_sampling = [](Option own) {
    return Options{
        std::move(own),
        either("prompt",
               "What a sample starts with: text, or token numbers. By default `Hello!` in a "
               "chat, "
               "or else a line end or token 0.",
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
            .operational()};
  };
  registry.add(
      {"language_model", "Predicts each next token, and writes some text at each evaluation.",
       with_sampling(
           flag("carry_state",
                "Truncated back-propagation through time: each step starts from the state that the "
                "last one left.")
               .defaults_to(false))},
      [](const Setting& settings, Task::Parts& parts) -> std::unique_ptr<Task> {
        if (data_formats().traits_of<FormatTraits>(parts.config["data"]["train"]).packed_task !=
            nullptr)
          return make_packed_language_model(settings, parts);
        return std::make_unique<LanguageModel>(settings, parts);
      });
  registry.add({"dpo",
                "Direct preference optimisation. Its accuracy is how often the chosen answer has "
                "the higher reward.",
                with_sampling(real("beta", "How closely the model keeps to its reference.")
                                  .defaults_to(0.1)
                                  .above(0))},
               make_dpo);
}

}  // namespace tutti

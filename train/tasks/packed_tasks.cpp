#include "train/tasks/packed_tasks.h"

#include <fmt/format.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "io/data/dataset/packed_fields.h"
#include "io/data/pipeline.h"
#include "io/data/text/unicode.h"
#include "models/adapters/reference.h"
#include "models/transformers/decoder.h"
#include "train/tasks/generation.h"
#include "train/tasks/untrained_tokens.h"

namespace tutti {
namespace {

class PackedTask : public Task {
 public:
  Product product() const override {
    return {model(), {{DType::int64, {std::min<int64_t>(context(), 8)}}}};
  }

  void check(const Pipeline& data, int64_t samples) const override {
    const int64_t needed = data.fields()[packed_tokens].classes.value();
    if (needed > decoder().vocabulary()) {
      model_settings().reject(
          fmt::format("the data has the token {}, but the model only {} tokens; {}", needed - 1,
                      decoder().vocabulary(),
                      model_settings().find("vocabulary") != nullptr
                          ? fmt::format("set 'model.vocabulary: {}'",
                                        tokenizer_.value().tokenizer().vocabulary().size)
                          : "give the data the model's own tokenizer"));
    }
    dry_run(0, samples, [](const Assessment&) {});
  }

  std::vector<std::string> probe(const Pipeline& /*data*/) const override {
    const Setting* allows = model_settings().find("allow_untrained_tokens");
    if (allows != nullptr && !allows->flag())
      require_trained_tokens(decoder(), tokenizer_.value(), model_settings());
    return {};
  }

  bool makes_samples() const override { return settings_["sample_length"].integer() > 0; }

  Sample make_sample(int64_t seed, Backend& backend) const override {
    const Tokenizer& tokenizer = tokenizer_.value().tokenizer();
    std::string text;
    for (const int64_t id : prompt_) text += tokenizer.spelling(id);
    text = unicode::mended(text);
    Detokenizer reader(tokenizer, /*begins_text=*/false);
    generate(model(), {prompt_},
             {.max_tokens = settings_["sample_length"].integer(),
              .sampling = {.temperature = settings_["temperature"].real(),
                           .stop_tokens = tokenizer_.value().stop_tokens()},
              .seed = static_cast<uint64_t>(seed)},
             backend, [&](size_t /*prompt*/, int64_t token) { text += reader.add(token); });
    return {".txt", text + reader.finish() + "\n"};
  }

 protected:
  PackedTask(const Setting& settings, Parts& parts)
      : Task(parts),
        settings_(settings),
        tokenizer_(tokenizer_of_model(model_settings(), parts.preparation)) {
    if (Decoder::in(model()) == nullptr || !model().is_causal()) {
      model_settings().reject(fmt::format(
          "the format '{}' is for a decoder without a classifier: llama, gpt2, or one in model.hf",
          parts.config["data"]["train"]["format"].text()));
    }
    if (const Setting* carries = settings.find("carry_state");
        carries != nullptr && carries->flag())
      carries->reject("packed documents have no state to carry; remove the key");
    const Setting& prompt = settings["prompt"];
    if (prompt.kind() == Setting::Kind::list) {
      prompt_ = prompt.integers();
    } else if (tokenizer_ && makes_samples()) {
      const bool is_chat =
          !parts.config["data"]["train"]["format"].is("documents") && tokenizer_->has_template();
      // A question from the training data would bring its answer into reports.
      const char* usual = is_chat ? "Hello!" : "";
      prompt_ = tokenizer_->encode_prompt(prompt.is_null() ? usual : prompt.text(), is_chat);
      if (prompt.is_null() && std::ssize(prompt_) >= context())
        prompt_ = tokenizer_->encode_prompt("", /*is_chat=*/false);
    }
    if (std::ssize(prompt_) >= context() ||
        std::ranges::any_of(prompt_, [&](int64_t id) { return id >= decoder().vocabulary(); }))
      prompt.reject("it does not fit the model's context or its vocabulary");
  }

  const Setting& settings() const { return settings_; }

  /// The number of each token's sequence within the row, as [L].
  static Tensor sequence_numbers(const Tensors& arguments) {
    return cumulative_sum(cast(equal(flatten(arguments[packed_positions]), 0), DType::int64), 0) -
           1;
  }

  /// For a row with at most so many sequences, and its padding.
  static Tensors model_inputs(const Tensors& arguments, int64_t sequences) {
    const Tensor numbers = sequence_numbers(arguments);
    const Tensor lengths =
        scatter_add(zeros({DType::int64, {sequences + 2}}), 0, numbers + 1, ones(numbers.type()));
    return Decoder::packed(arguments[packed_tokens], arguments[packed_positions],
                           cumulative_sum(lengths, 0));
  }

 private:
  const Decoder& decoder() const { return *Decoder::in(model()); }
  int64_t context() const { return model().longest_sequence().value(); }

  Setting settings_;
  std::optional<ChatTokenizer> tokenizer_;
  TokenIds prompt_;
};

class PackedLanguageModel final : public PackedTask {
 public:
  PackedLanguageModel(const Setting& settings, Parts& parts)
      : PackedTask(settings, parts), loss_(losses().create(parts.config["loss"])) {
    const Setting& loss = parts.config["loss"];
    if (!loss["name"].is("cross_entropy") || loss["ignore_index"].integer() != kNoTarget)
      loss.reject("packed text takes cross_entropy, with its usual ignore_index");
  }

  Assessment assess(size_t /*objective*/, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    const RandomKey key = RandomKey::for_tokens(flatten(arguments[packed_serials]));
    const Prediction prediction{
        .outputs = model().call(model_inputs(arguments, sample_weights(arguments).count())),
        .targets = {arguments[packed_labels]},
        .weights = ones({DType::float32, {1}})};
    return {loss_->compute(prediction), loss_->classification(prediction)};
  }

  // Accuracy would need all the logits at once.
  std::vector<std::string> usual_metrics() const override { return {"perplexity"}; }
  bool measures_accuracy() const override { return false; }

 private:
  std::unique_ptr<Loss> loss_;
};

/// A sample is two sequences, the chosen and then the rejected.
class Dpo final : public PackedTask {
 public:
  Dpo(const Setting& settings, Parts& parts) : PackedTask(settings, parts) {
    if (to_string(parts.config["loss"]) !=
        to_string(resolve(option::component({}, {}, losses()), "cross_entropy")))
      parts.config["loss"].reject("DPO has a loss of its own; remove this key");
  }

  Assessment assess(size_t /*objective*/, const Tensors& arguments,
                    const Tensors& /*memory*/) const override {
    const TrainingMode no_dropout(false);  // It would set the model apart from its reference.
    const Tensor& weights = sample_weights(arguments);
    const int64_t pairs = weights.count();
    const Tensors inputs = model_inputs(arguments, 2 * pairs);
    const auto surprises = [&](const Tensor& logits) {
      return cross_entropy(as_rows(logits), flatten(arguments[packed_labels]));
    };
    const Tensor before =
        stop_gradient(surprises(dynamic_cast<WithReference&>(model()).reference(inputs)));
    const Tensor gains =
        scatter_add(zeros({DType::float32, {(2 * pairs) + 1}}), 0, sequence_numbers(arguments),
                    before - surprises(model().call(inputs)[0]));
    const Tensor rewards =
        reshape(slice(gains, 0, 0, 2 * pairs), {pairs, 2}) * settings()["beta"].real();
    const Tensor margins = select(rewards, 1, 0) - select(rewards, 1, 1);
    // A tie counts as wrong.
    return {{weighted(softplus(-margins), weights)},
            Classification{flip(rewards, 1), ones({DType::int64, {pairs}}), weights}};
  }

 private:
  static Tensor as_rows(const Tensor& logits) {
    return reshape(logits, {logits.size(1), logits.size(2)});
  }
};

}  // namespace

std::unique_ptr<Task> make_packed_language_model(const Setting& settings, Task::Parts& parts) {
  return std::make_unique<PackedLanguageModel>(settings, parts);
}

std::unique_ptr<Task> make_dpo(const Setting& settings, Task::Parts& parts) {
  if (!parts.config["data"]["train"]["format"].is("preferences"))
    settings.reject("it needs data of the format 'preferences'");
  return std::make_unique<Dpo>(settings, parts);
}

}  // namespace tutti

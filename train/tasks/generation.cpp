#include "train/tasks/generation.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/philox.h"
#include "core/graph/storage.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "dist/sharding.h"
#include "io/data/recorded_preparation.h"
#include "io/files/file.h"
#include "models/transformers/decoder.h"
#include "train/loading/hf_base.h"

namespace tutti {
namespace {

int64_t longest_of(const std::vector<TokenIds>& texts) {
  return std::ssize(*std::ranges::max_element(texts, {}, &TokenIds::size));
}

/// Gives the logits [N, vocabulary] of what follows each text.
using NextLogits = std::function<Tensor(const std::vector<TokenIds>&)>;

/// Runs the model on the latest tokens each time. It is causal, so what fills the rest of a window
/// does not matter, and one program serves all.
NextLogits by_window(Module& model, int64_t width, DType token_type, Backend& backend) {
  const auto last_logits = [&model, token_type](const Tensors& x) {
    const RandomKey key(0);
    return Tensors{squeeze(gather(model.call({cast(x[0], token_type)})[0], 1, x[1]), 1)};
  };
  return [=, &backend, run = std::make_shared<Compiled>(last_logits, backend)](
             const std::vector<TokenIds>& texts) {
    TokenIds windows;
    std::vector<int64_t> ends;
    for (const TokenIds& text : texts) {
      const int64_t length = std::min(width, std::ssize(text));
      windows.insert(windows.end(), text.end() - length, text.end());
      ends.push_back(length - 1);
      windows.resize(ends.size() * width);
    }
    const int64_t count = std::ssize(texts);
    return (*run)({Tensor::from({count, width}, windows).to(backend),
                   Tensor::from({count, 1, 1}, ends).to(backend)})[0];
  };
}

class KvCache {
 public:
  /// Reads the prompts but for their last tokens (the prefill), a chunk at a time. What pads the
  /// shorter ones is overwritten before any token sees it.
  KvCache(Module& model, const Decoder& decoder, const std::vector<TokenIds>& prompts,
          int64_t capacity, Backend& backend)
      : model_(model),
        backend_(backend),
        capacity_(capacity),
        step_([this](const Tensors& x) { return Tensors{squeeze(advance(x), 1)}; }, backend) {
    for (const TensorType& type : decoder.cache_types(std::ssize(prompts), capacity))
      cache_.emplace_back(fmt::format("kv_cache.{}", cache_.size()), type, backend);
    constexpr int64_t kLongestChunk = 512;
    const int64_t length = longest_of(prompts) - 1;
    const int64_t chunk = ceil_div(length, std::max<int64_t>(ceil_div(length, kLongestChunk), 1));
    Compiled prefill(
        [this](const Tensors& x) {
          advance(x);
          return Tensors();
        },
        backend);
    for (int64_t end = chunk; chunk > 0 && end < length + chunk; end += chunk)
      prefill(
          arguments(prompts, std::vector(prompts.size(), std::min(end, length) - chunk), chunk));
  }

  Tensor next_logits(const std::vector<TokenIds>& texts) {
    std::vector<int64_t> offsets;
    for (const TokenIds& text : texts) offsets.push_back(std::min(std::ssize(text), capacity_) - 1);
    return step_(arguments(texts, offsets, 1))[0];
  }

 private:
  Tensors arguments(const std::vector<TokenIds>& texts, const std::vector<int64_t>& offsets,
                    int64_t length) const {
    TokenIds tokens;
    for (size_t i = 0; i < texts.size(); ++i) {
      for (int64_t place = offsets[i]; place < offsets[i] + length; ++place)
        tokens.push_back(place < std::ssize(texts[i]) ? texts[i][place] : 0);
    }
    const int64_t count = std::ssize(texts);
    return {Tensor::from({count, length}, tokens).to(backend_),
            Tensor::from({count}, offsets).to(backend_)};
  }

  Tensor advance(const Tensors& x) {
    const Tensors outputs =
        model_.call(Decoder::cached(x[0], x[1], {cache_.begin(), cache_.end()}));
    for (size_t i = 0; i < cache_.size(); ++i) cache_[i].assign(outputs[i + 1]);
    return outputs[0];
  }

  Module& model_;
  Backend& backend_;
  int64_t capacity_;
  Variables cache_;
  Compiled step_;
};

}  // namespace

void generate(Module& model, const std::vector<TokenIds>& prompts, const GenerationConfig& config,
              Backend& backend, const TokenSink& sink) {
  const Decoder* decoder = Decoder::in(model);
  const int64_t wanted = longest_of(prompts) + config.max_tokens;
  const int64_t context = config.window.value_or(model.longest_sequence().value_or(wanted));
  if (!config.window && longest_of(prompts) >= context)
    throw InputError(fmt::format("the prompt has {} tokens, and the model's context only {}",
                                 longest_of(prompts), context));
  std::optional<KvCache> cache;
  NextLogits next_logits = [&](const std::vector<TokenIds>& texts) {
    return cache->next_logits(texts);
  };
  if (decoder != nullptr && (!config.window || wanted <= context)) {
    cache.emplace(model, *decoder, prompts, std::min(wanted, context), backend);
  } else {
    next_logits = by_window(model, std::min(wanted, context), config.token_type, backend);
  }

  // Ranks that round differently might stop at different tokens, and must still gather together.
  const bool stops_early = !has_shards(model.parameters());
  std::vector<TokenIds> texts = prompts;
  std::vector<bool> is_open(texts.size(), true);
  const int64_t steps = config.window ? config.max_tokens : std::min(config.max_tokens, context);
  for (int64_t step = 0; step < steps && (!stops_early || std::ranges::count(is_open, true) > 0);
       ++step) {
    const Tensor logits = next_logits(texts).to(cpu_backend());
    for (size_t i = 0; i < texts.size(); ++i) {
      if (!is_open[i]) continue;
      const RandomStream random{config.seed, random_site("task.sample"), i};
      const int64_t token =
          draw_token(select(logits, 0, static_cast<int64_t>(i)).values(), texts[i], step,
                     config.sampling, random.word(texts[i].size()) * 0x1p-32);
      const bool stops = std::ranges::count(config.sampling.stop_tokens, token) > 0;
      if (!stops) sink(i, texts[i].emplace_back(token));
      is_open[i] = !stops && (config.window || std::ssize(texts[i]) < context);
    }
  }
}

std::optional<ChatTokenizer> tokenizer_of_model(const Setting& model,
                                                const Preparation* preparation) {
  const Setting fitted = preparation != nullptr ? preparation->fitted : Setting();
  if (fitted.find("tokens") != nullptr) return ChatTokenizer(fitted);
  const Setting* used = fitted.find("text");
  if (const Setting* folder = model.find("hf") != nullptr ? &tokenizer_folder_of(model) : nullptr;
      folder != nullptr && exists(folder->path() / "tokenizer.json")) {
    const std::filesystem::path record = folder->path() / kPreparationFile;
    const Setting keys =
        exists(record) ? parse_preparation(read_file(record), record).fitted : Setting();
    const Setting* parses = keys.find(ChatTokenizer::kParseKey);
    const Setting own = ChatTokenizer::describe(
        Setting::map({{"tokenizer", *folder},
                      {ChatTokenizer::kParseKey, parses != nullptr ? *parses : Setting()}}));
    const Setting* json = used != nullptr ? used->find("tokenizer_json") : nullptr;
    if (used == nullptr || (json != nullptr && json->is(own["text"]["tokenizer_json"].text())))
      return ChatTokenizer(own);
  }
  if (used == nullptr) return std::nullopt;
  return ChatTokenizer(fitted);
}

}  // namespace tutti

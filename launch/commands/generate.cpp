#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autograd/model_source.h"
#include "dist/agreement.h"
#include "io/data/dataset/packed_fields.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/text/unicode.h"
#include "io/run/json.h"
#include "io/run/run_folder.h"
#include "launch/commands/commands.h"
#include "models/adapters/frozen_weights.h"
#include "train/job_options.h"
#include "train/loading/pretrained.h"
#include "train/tasks/generation.h"

namespace tutti {
namespace {

/// A language model with its weights.
struct Author {
  std::unique_ptr<Task> task;
  std::optional<ChatTokenizer> tokenizer;
  GenerationConfig config;
};

Author author_of_run(const std::filesystem::path& run, Reporter& reporter) {
  const TrainedRun trained(run, reporter);
  const Setting& source = trained.config["data"]["train"];
  const auto format = data_formats().traits_of<FormatTraits>(source);
  if (!format.is_token_stream && format.packed_task == nullptr &&
      !trained.config["task"]["name"].is("language_model"))
    throw InputError(
        fmt::format("the run in {} is not of a language model; use 'tutti predict'", run.string()));
  Author author{trained.make_task(trained.config, trained.checkpoint.fields),
                tokenizer_of_model(trained.config["model"], &trained.checkpoint.preparation)};
  const TensorType& input = trained.checkpoint.fields.front().type;
  author.config.token_type = input.dtype;
  if (format.packed_task == nullptr && !trained.config["model"]["name"].is("hf")) {
    author.config.window = input.shape[0];
    if (author.tokenizer) author.tokenizer->drop_start_tokens();
  }
  return author;
}

Author author_in_folder(const std::string& name) {
  std::error_code absent;
  const Setting model =
      Setting::map({{"hf", std::filesystem::exists(name, absent)
                               ? Setting::from_path(std::filesystem::absolute(name))
                               : name}});
  // A job on no data, for the model that it builds.
  const Setting source = Setting::map({{"format", "documents"}, {"path", "none"}});
  const Setting config = resolve(
      job_options(), Setting::map({{"model", model}, {"data", Setting::map({{"train", source}})}}));
  const Setting& own = config["model"];
  Author author{make_task(config, packed_fields(2, 1)), tokenizer_of_model(own, nullptr)};
  author.task->model().source().require_weights();
  Reporter silence;
  load_weights(author.task->model(), own, silence);
  return author;
}

/// The keys that a model's generation_config.json gives a value.
Setting generation_keys(const ChatTokenizer& tokenizer) {
  Setting keys = Setting::map({});
  const Setting* file = tokenizer.description().find("generation_config.json");
  if (file == nullptr) return keys;
  const Setting all = parse_setting(file->text(), "generation_config.json");
  for (const std::string& key : all.keys()) {
    if (!all[key].is_null()) keys.set(key, all[key]);
  }
  return keys;
}

void refuse_other_methods(const Setting& keys, bool samples) {
  const auto refuse_unless = [&](const char* key, std::optional<double> neutral) {
    if (keys.find(key) == nullptr || (neutral && keys[key].real() == *neutral)) return;
    throw InputError(
        fmt::format("generation_config.json has '{}', which tutti lacks; to go on without it, give "
                    "--temperature, which is 0 for the likeliest tokens",
                    key));
  };
  for (const char* key : {"num_beams", "guidance_scale", "encoder_repetition_penalty"})
    refuse_unless(key, 1);
  for (const char* key : {"penalty_alpha", "encoder_no_repeat_ngram_size"}) refuse_unless(key, 0);
  for (const char* key : {"sequence_bias", "stop_strings", "forced_bos_token_id",
                          "forced_eos_token_id", "exponential_decay_length_penalty"})
    refuse_unless(key, std::nullopt);
  if (!samples) return;
  refuse_unless("typical_p", 1);
  for (const char* key : {"epsilon_cutoff", "eta_cutoff", "top_h"}) refuse_unless(key, 0);
}

void read_banned_tokens(const Setting& keys, TokenSampling& sampling) {
  if (const Setting* first = keys.find("begin_suppress_tokens"))
    sampling.bad_first_tokens = first->integers();
  if (const Setting* tokens = keys.find("suppress_tokens")) {
    for (const int64_t token : tokens->integers()) sampling.bad_words.push_back({token});
  }
  if (const Setting* words = keys.find("bad_words_ids")) {
    for (const Setting& word : words->items()) {
      TokenIds run = word.integers();
      // transformers lets a text end whatever this list says.
      if (run.size() != 1 || std::ranges::count(sampling.stop_tokens, run[0]) == 0)
        sampling.bad_words.push_back(std::move(run));
    }
  }
}

/// As in transformers, the model's own settings of sampling count only if it asks for sampling.
TokenSampling sampling_for(const GenerateArguments& arguments, const ChatTokenizer& tokenizer) {
  const Setting keys = generation_keys(tokenizer);
  const auto usual = [&](const char* key, double otherwise) {
    return keys.find(key) != nullptr ? keys[key].real() : otherwise;
  };
  const bool asks_for_sampling = keys.find("do_sample") != nullptr && keys["do_sample"].is("true");
  const bool samples = asks_for_sampling || arguments.top_p || arguments.top_k;
  if (!arguments.temperature) refuse_other_methods(keys, samples);
  constexpr double kTopKOfTransformers = 50;
  TokenSampling sampling{
      .temperature = arguments.temperature.value_or(samples ? usual("temperature", 1) : 0),
      .top_k = arguments.top_k.value_or(
          std::llround(usual("top_k", asks_for_sampling ? kTopKOfTransformers : 0))),
      .top_p = arguments.top_p.value_or(usual("top_p", 1)),
      .min_p = usual("min_p", 0),
      .repetition_penalty = usual("repetition_penalty", 1),
      .no_repeat_ngram_size = std::llround(usual("no_repeat_ngram_size", 0)),
      .stop_tokens = tokenizer.stop_tokens(),
      .min_length =
          keys.find("min_new_tokens") != nullptr ? 0 : std::llround(usual("min_length", 0)),
      .min_new_tokens = std::llround(usual("min_new_tokens", 0))};
  read_banned_tokens(keys, sampling);
  if (std::isnan(sampling.temperature + sampling.top_p))
    throw InputError("--temperature and --top-p must be numbers");
  return sampling;
}

void write_texts(const GenerateArguments& arguments, Backend& backend, Reporter& reporter) {
  const RunFolder run(arguments.model);
  const bool is_run =
      has_manifest(run.path()) || exists(run.checkpoints()) || exists(run.metrics());
  Author author = is_run ? author_of_run(run.path(), reporter) : author_in_folder(arguments.model);
  if (!author.tokenizer)
    throw InputError(
        fmt::format("{} has no tokenizer, so its tokens are no text", arguments.model));
  author.config.max_tokens = arguments.max_tokens;
  author.config.sampling = sampling_for(arguments, *author.tokenizer);
  author.config.seed = arguments.seed;
  std::vector<TokenIds> prompts;
  std::vector<Detokenizer> readers;
  for (const std::string& prompt : arguments.prompts) {
    if (!unicode::is_valid(prompt)) throw InputError("the prompt is not UTF-8");
    prompts.push_back(author.tokenizer->encode_prompt(prompt, arguments.is_chat));
    readers.emplace_back(author.tokenizer->tokenizer(), arguments.is_chat || prompt.empty());
  }

  Module& model = author.task->model();
  model.move_to(backend);
  // Nothing trains, so each weight can stay in the type that it is stored in.
  for (const Variable& weight : model.parameters()) weight.set_frozen(true);
  encode_weights(model, choose_weight_formats(model, "auto"));
  const bool streams = prompts.size() == 1;
  std::vector<std::string> texts(prompts.size());
  generate(model, prompts, author.config, backend, [&](size_t prompt, int64_t token) {
    texts[prompt] += readers[prompt].add(token);
    if (!streams) return;
    fmt::print("{}", std::exchange(texts[prompt], {}));
    std::fflush(stdout);
  });
  for (size_t i = 0; i < prompts.size(); ++i) {
    const std::string text = texts[i] + readers[i].finish();
    fmt::print("{}", streams ? text + "\n"
                             : to_json_text({{"prompt", arguments.prompts[i]}, {"text", text}}));
  }
}

}  // namespace

void generate_command(const Invocation& invocation, const GenerateArguments& arguments) {
  Setting wanted(arguments.device);
  wanted.set_name("--device");
  const Device device(wanted, {}, invocation.communicator, invocation.reporter);
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() == 0)
      write_texts(arguments, device.backend(), invocation.reporter);
  });
}

}  // namespace tutti

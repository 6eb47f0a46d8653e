#include "models/transformers/hf_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/ops/ops.h"
#include "core/options/option.h"

namespace tutti {
namespace {

/// Whether a key is for other programs, or a note of where the file came from.
bool is_annotation(std::string_view key) {
  return key.starts_with('_') || key.starts_with("transformers") || key.starts_with("unsloth") ||
         key.ends_with("_token_id") || key.ends_with("_version");
}

bool is_off(const Setting& value) {
  return value.is("false") || (value.kind() != Setting::Kind::scalar && value.items().empty());
}

}  // namespace

HfConfig::HfConfig(Setting keys) : keys_(std::move(keys)) {
  if (keys_.kind() != Setting::Kind::map) keys_.reject_as_not("a JSON object");
  for (const std::string& key : keys_.keys()) {
    Setting named = keys_[key];
    named.set_name(keys_.name().empty() ? key : keys_.name() + "." + key);
    keys_.set(key, named);
  }
}

const Setting& HfConfig::get(const std::string& key) {
  static const Setting kAbsent;
  read_.insert(key);
  const Setting* value = keys_.find(key);
  return value != nullptr ? *value : kAbsent;
}

int64_t HfConfig::size(const std::string& key, int64_t fallback) {
  constexpr int64_t kLargest = 1 << 24;
  const Setting& given = get(key);
  if (given.is_null()) return fallback;
  return resolve(option::integer(given.name()).at_least(1).at_most(kLargest), given).integer();
}

std::optional<int64_t> HfConfig::optional_size(const std::string& key,
                                               std::optional<int64_t> fallback) {
  if (!get(key).is_null()) return size(key, 0);
  return keys_.find(key) == nullptr ? fallback : std::nullopt;
}

int64_t HfConfig::depth(const std::string& key, int64_t fallback) {
  constexpr int64_t kDeepest = 1000;
  const int64_t layers = size(key, fallback);
  if (layers > kDeepest) reject(key, fmt::format("a model may have at most {} layers", kDeepest));
  return layers;
}

int64_t HfConfig::divisor(const std::string& key, int64_t fallback, int64_t width) {
  const int64_t parts = size(key, fallback);
  if (width % parts != 0) reject(key, fmt::format("{} does not divide {}", parts, width));
  return parts;
}

double HfConfig::number(const std::string& key, double fallback) {
  const Setting& given = get(key);
  return given.is_null() ? fallback : resolve(option::real(given.name()).at_least(0), given).real();
}

double HfConfig::rate(const std::string& key, double fallback) {
  const double probability = number(key, fallback);
  if (probability >= 1) reject(key, "a dropout rate must be below 1");
  return probability;
}

bool HfConfig::flag(const std::string& key, bool fallback) {
  return get(key).is_null() ? fallback : get(key).flag();
}

std::string HfConfig::text(const std::string& key, const std::string& fallback) {
  return get(key).is_null() ? fallback : get(key).text();
}

std::function<Tensor(const Tensor&)> HfConfig::activation(const std::string& key,
                                                          const std::string& fallback) {
  static const std::map<std::string, Tensor (*)(const Tensor&)> known{
      {"gelu", gelu},
      {"gelu_fast", gelu_tanh},
      {"gelu_new", gelu_tanh},
      {"gelu_pytorch_tanh", gelu_tanh},
      {"quick_gelu", [](const Tensor& x) { return x * sigmoid(x * 1.702); }},
      {"relu", [](const Tensor& x) { return relu(x); }},
      {"silu", silu},
      {"swish", silu}};
  const auto found = known.find(text(key, fallback));
  if (found == known.end())
    reject(key, fmt::format("tutti lacks the activation '{}'", text(key, fallback)));
  return found->second;
}

std::optional<int64_t> HfConfig::padding(int64_t vocabulary, std::optional<int64_t> fallback) {
  const Setting* given = keys_.find("pad_token_id");
  if (given == nullptr) return fallback;
  if (given->is_null()) return std::nullopt;
  const int64_t row = given->integer();
  if (row < -vocabulary || row >= vocabulary)
    given->reject(fmt::format("it is not among the {} tokens", vocabulary));
  return row < 0 ? row + vocabulary : row;
}

void HfConfig::require(const std::string& key, const std::string& value) {
  const Setting& given = get(key);
  if (!given.is_null() && !given.is(value) && !given.is(value + ".0"))
    reject(key, fmt::format("it is {}, but tutti implements only {}", to_string(given), value));
}

void HfConfig::require_all_read() const {
  for (const std::string& key : keys_.keys()) {
    if (read_.contains(key) || is_annotation(key) || is_off(keys_[key])) continue;
    reject(key,
           "tutti does not implement this setting; if it changes no result, set it to null in "
           "model.config");
  }
}

void HfConfig::reject(const std::string& key, std::string_view problem) const {
  if (const Setting* given = keys_.find(key)) given->reject(problem);
  keys_.origin().reject(fmt::format("{}: {}", key, problem));
}

}  // namespace tutti

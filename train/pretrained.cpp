#include "train/pretrained.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "core/error.h"
#include "core/name_pattern.h"
#include "core/ops/elementwise.h"
#include "io/checkpoint/safetensors.h"
#include "io/file.h"

namespace tutti {
namespace {

using Names = std::vector<std::string>;

NamedTensors read_tensors(const Setting& file) {
  try {
    return parse_safetensors(map_file(file.path()).view(), file.path().string());
  } catch (const Error& unreadable) {
    file.reject(unreadable.what());
  }
}

/// Hugging Face saves some models without the module that holds all the others, such as GPT-2's
/// "transformer". If no name fits as it is, this puts that module in front of each.
NamedTensors with_outer_module(NamedTensors tensors, const Variables& state) {
  const auto is_there = [&](const Variable& variable) { return tensors.contains(variable.name()); };
  if (state.empty() || std::ranges::any_of(state, is_there)) return tensors;
  const std::string prefix = state[0].name().substr(0, state[0].name().find('.') + 1);
  const auto is_inside = [&](const Variable& variable) {
    return variable.name().starts_with(prefix);
  };
  if (!std::ranges::all_of(state, is_inside)) return tensors;
  NamedTensors renamed;
  for (const auto& [name, tensor] : tensors) renamed[prefix + name] = tensor;
  return std::ranges::any_of(state, [&](const Variable& v) { return renamed.contains(v.name()); })
             ? renamed
             : tensors;
}

/// Lists names, with one pattern for those that differ only in their numbers.
std::string summary(const Names& names) {
  std::map<std::string, Names> groups;
  for (const std::string& name : names) {
    std::string pattern;
    for (const char letter : name) {
      if (std::isdigit(static_cast<unsigned char>(letter)) == 0) {
        pattern += letter;
      } else if (!pattern.ends_with('*')) {
        pattern += '*';
      }
    }
    groups[pattern].push_back(name);
  }
  Names entries;
  for (const auto& [pattern, members] : groups) {
    entries.push_back(members.size() == 1 ? members[0]
                                          : fmt::format("{} ({})", pattern, members.size()));
  }
  return fmt::format("{}", fmt::join(entries, ", "));
}

struct Pairing {
  std::vector<std::pair<Variable, Tensor>> pairs;
  Names mismatches;
  Names skipped;
  Names missing;
  Names unused;
};

Pairing paired(const Variables& state, const Variables& skipped, NamedTensors tensors) {
  Pairing pairing;
  for (const Variable& variable : state) {
    const auto entry = tensors.extract(variable.name());
    const TensorType& type = variable.type();
    if (std::ranges::find(skipped, variable) != skipped.end()) {
      pairing.skipped.push_back(variable.name());
    } else if (entry.empty()) {
      pairing.missing.push_back(variable.name());
    } else if (const Tensor& given = entry.mapped();
               given.shape() == type.shape &&
               is_floating(given.dtype()) == is_floating(type.dtype)) {
      pairing.pairs.emplace_back(variable, given);
    } else {
      pairing.mismatches.push_back(fmt::format("{}: {} in the file, {} in the model",
                                               variable.name(), to_string(given.type()),
                                               to_string(type)));
    }
  }
  for (const auto& [name, tensor] : tensors) pairing.unused.push_back(name);
  return pairing;
}

}  // namespace

void freeze_parameters(const Module& model, const Setting& settings) {
  const Setting& patterns = settings["freeze"];
  if (patterns.is_null()) return;
  const Setting* exempt = settings.find("train");
  const Variables kept = exempt != nullptr ? matching(*exempt, model.parameters()) : Variables();
  for (const Variable& parameter : matching(patterns, model.parameters())) {
    if (std::ranges::find(kept, parameter) == kept.end()) parameter.set_frozen(true);
  }
}

void load_weights(const Module& model, const Setting& settings, Reporter& reporter) {
  const Setting& file = settings["weights"];
  const Setting& skip = settings["skip_weights"];
  if (file.is_null() && !skip.is_null())
    skip.reject("there is no file to skip them in; set 'model.weights', or remove this key");
  if (file.is_null()) return;
  const Variables state = model.state();
  const Pairing pairing = paired(state, skip.is_null() ? Variables() : matching(skip, state),
                                 with_outer_module(read_tensors(file), state));
  const std::string path = file.path().string();
  if (!pairing.mismatches.empty()) {
    file.reject(
        fmt::format("{} does not fit the model:\n  {}\nsize the model as the file's, or name in "
                    "'{}' the tensors that are to start afresh",
                    path, fmt::join(pairing.mismatches, "\n  "), skip.name()));
  }
  if (pairing.pairs.empty()) {
    const auto example = [](const Names& names) {
      return names.empty() ? "none" : "'" + names[0] + "'";
    };
    file.reject(
        fmt::format("{} has no tensor for the model: its first is {}, and the model's is {}", path,
                    example(pairing.unused), example(pairing.missing)));
  }
  for (const auto& [variable, tensor] : pairing.pairs)
    variable.assign(cast(tensor, variable.type().dtype));

  reporter.say(fmt::format("weights: {} of the model's {} tensors come from {}",
                           pairing.pairs.size(), state.size(), path));
  if (!pairing.skipped.empty()) reporter.say("weights: skipped: " + summary(pairing.skipped));
  if (!pairing.unused.empty())
    reporter.say("weights: only in the file: " + summary(pairing.unused));
  if (!pairing.missing.empty()) {
    reporter.warn("these are not in the file of weights, and start afresh: " +
                  summary(pairing.missing));
  }
}

}  // namespace tutti

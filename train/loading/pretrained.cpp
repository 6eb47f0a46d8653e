#include "train/loading/pretrained.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "autograd/model_source.h"
#include "core/base/error.h"
#include "core/ops/elementwise.h"
#include "core/options/name_pattern.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/peft_adapter.h"
#include "io/data/dataset/words.h"
#include "io/files/checksum.h"
#include "io/files/file.h"
#include "io/onnx/import/uses.h"
#include "io/run/run_folder.h"
#include "models/adapters/reference.h"
#include "train/loading/hf_base.h"
#include "train/loading/weights_settings.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

/// A run has several sets of weights, and more with each step, so its folder names none.
void refuse_run_folder(const fs::path& path) {
  const RunFolder run(path);
  if (!is_directory(path) || exists(run.weights()) || !newest_checkpoint_step(run.checkpoints()))
    return;
  const fs::path result = exists(run.adapter()) ? run.adapter() : run.hf_model();
  throw InputError(fmt::format(
      "{} is a run's folder; for its result, {}, or name one of the folders in {}", path.string(),
      exists(result) && !exists(run.model())
          ? "name " + result.string()
          : fmt::format("run 'tutti export {} -o weights.safetensors' and name that file",
                        path.string()),
      run.checkpoints().string()));
}

/// Hugging Face saves some models without the module that holds all the others, such as GPT-2's
/// "transformer". If no name fits as it is, this puts that module in front of each.
LazyTensors with_outer_module(LazyTensors tensors, const Module& model) {
  Variables state = model.state();
  for (const Variable& fresh : model.fresh_state()) std::erase(state, fresh);
  const auto is_there = [&](const Variable& variable) { return tensors.contains(variable.name()); };
  if (state.empty() || std::ranges::any_of(state, is_there)) return tensors;
  const std::string prefix = state[0].name().substr(0, state[0].name().find('.') + 1);
  const auto is_inside = [&](const Variable& variable) {
    return variable.name().starts_with(prefix);
  };
  if (!std::ranges::all_of(state, is_inside)) return tensors;
  LazyTensors renamed;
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

/// Whether a tensor that the model has no place for is no weight: a counter, or a causal mask as
/// GPT-2's files hold them.
bool is_bookkeeping(const LazyTensor& tensor) {
  if (!is_floating(tensor.dtype())) return true;
  if (tensor.rank() == 0) return tensor.load().item().real() <= -1e4;
  return onnx_import::is_zeros_and_ones(tensor);
}

/// Which of a file's tensors goes to which of a model's variables, and what is left on either side.
class Pairing {
 public:
  Pairing(const Module& model, const Setting& skip, const Variables& optional, LazyTensors tensors)
      : source_(model.source()), left_(std::move(tensors)) {
    for (const Variable& variable : model.state()) {
      if (matches_any(skip, variable.name())) {
        skipped.push_back(variable.name());
        left_.erase(variable.name());
      } else if (!take(variable) && std::ranges::count(optional, variable) == 0) {
        missing.push_back(variable.name());
      }
    }
    const std::map<std::string, Tensor> constants = source_.constants();
    for (const auto& [name, tensor] : left_) {
      if (matches_any(skip, name)) {
        skipped.push_back(name);
      } else if (const auto own = constants.find(name); own != constants.end()) {
        if (own->second.defined()) compare_constant(name, tensor.load(), own->second);
      } else if (!is_bookkeeping(tensor) && !is_tied(tensor)) {
        unused.push_back(name);
      }
    }
  }

  Variables load() const {
    Variables loaded;
    for (const auto& [variable, tensor] : pairs) loaded.emplace_back(variable).load(tensor);
    return loaded;
  }

  std::vector<std::pair<Variable, LazyTensor>> pairs;
  Names mismatches;
  Names skipped;
  Names missing;
  Names unused;

 private:
  /// A file may have a tied weight under any of its names.
  bool take(const Variable& variable) {
    Names names = source_.aliases_of(variable.name());
    names.insert(names.begin(), variable.name());
    const auto name = std::ranges::find_if(names, [&](auto& key) { return left_.contains(key); });
    if (name == names.end()) return false;
    const LazyTensor given = left_.extract(*name).mapped();
    const TensorType& type = variable.type();
    if (given.shape() == type.shape && is_floating(given.dtype()) == is_floating(type.dtype)) {
      pairs.emplace_back(variable, given);
    } else {
      mismatches.push_back(fmt::format("{}: {} in the file, {} in the model", *name,
                                       to_string(given.type()), to_string(type)));
    }
    return true;
  }

  /// Whether it repeats a matrix that is loaded, as an output layer repeats its embedding.
  bool is_tied(const LazyTensor& tensor) const {
    return tensor.rank() > 1 && std::ranges::any_of(pairs, [&](const auto& pair) {
             return onnx_import::are_equal(pair.second, tensor);
           });
  }

  void compare_constant(const std::string& name, const Tensor& given, const Tensor& own) {
    if (onnx_import::are_equal(own, cast(given, own.dtype())) ||
        onnx_import::are_equal(given, cast(own, given.dtype()))) {
      return;
    }
    mismatches.push_back(name + ": it differs from the ONNX file's, where it is a constant");
  }

  const ModelSource& source_;
  LazyTensors left_;
};

/// A pattern that matches nothing is likely mistyped.
void require_matches(const Setting& patterns, const Names& names) {
  const bool is_one = patterns.kind() == Setting::Kind::scalar;
  for (const Setting& pattern : is_one ? std::vector{patterns} : patterns.items()) {
    if (std::ranges::none_of(names, [&](auto& name) { return matches(pattern.text(), name); }))
      pattern.reject(
          fmt::format("'{}' matches no tensor of the model or the file", pattern.text()));
  }
}

void require_fit(const Pairing& pairing, const Setting& file, const Setting& skip) {
  const std::string path = file.path().string();
  if (pairing.pairs.empty() && pairing.mismatches.empty()) {
    const auto example = [](const Names& names) {
      return names.empty() ? "none" : "'" + names[0] + "'";
    };
    file.reject(
        fmt::format("{} has no tensor for the model: its first is {}, and the model's is {}", path,
                    example(pairing.unused), example(pairing.missing)));
  }
  Names problems = pairing.mismatches;
  if (!pairing.missing.empty()) problems.push_back("the file lacks " + summary(pairing.missing));
  if (!pairing.unused.empty()) problems.push_back("the model lacks " + summary(pairing.unused));
  if (problems.empty()) return;
  file.reject(
      fmt::format("{} does not fit the model:\n  {}\nsize the model as the file's, or name in '{}' "
                  "the tensors that are to start afresh or to go unused",
                  path, fmt::join(problems, "\n  "), skip.name()));
}

void require_afresh(const Pairing& pairing, const Setting& settings) {
  const Setting* patterns = settings.find("reinitialize");
  for (const auto& [variable, tensor] : pairing.pairs) {
    if (patterns == nullptr || !matches_any(*patterns, variable.name())) continue;
    patterns->reject(
        fmt::format("model.weights would fill '{}' again; remove this key, or to start it afresh "
                    "name it in model.skip_weights too",
                    variable.name()));
  }
}

/// An adapter's matrices mean nothing without their scale.
void require_alpha_of_adapters(const Pairing& pairing, const Setting& lora,
                               const SettingsOfWeights& of_run) {
  const auto is_adapter = [](const auto& pair) { return pair.first.name().ends_with(".lora_b"); };
  const auto stored = of_run.find("model.lora.alpha");
  if (stored == of_run.end() || std::ranges::none_of(pairing.pairs, is_adapter)) return;
  const double rank = lora["rank"].real();
  const double then = parse_number(stored->second).value_or(rank);
  if (then != (lora["alpha"].is_null() ? rank : lora["alpha"].real()))
    lora.reject(fmt::format("the adapters in model.weights have 'alpha: {}'; set that", then));
}

}  // namespace

LazyTensors open_weights(const Setting& given) {
  try {
    fs::path path = given.path();
    refuse_run_folder(path);
    // A checkpoint's own file may lack the frozen weights.
    if (path.filename() == "model.safetensors" && exists(path.parent_path() / "frozen.safetensors"))
      path = path.parent_path();
    if (is_peft_adapter(path)) return open_peft_adapter(path);
    return is_directory(path) && has_manifest(path) ? open_checkpoint(path).model()
                                                    : open_hf_weights(path);
  } catch (const Error& unreadable) {
    given.reject(unreadable.what());
  }
}

void freeze_parameters(const Module& model, const Setting& settings) {
  const Setting& patterns = settings["freeze"];
  if (patterns.is_null()) return;
  const Variables kept = matching(settings["train"], model.parameters());
  // A tied parameter answers to each of its names.
  std::map<Variable, Variable> named;
  Variables all;
  for (const Variable& parameter : model.parameters()) {
    named[all.emplace_back(parameter)] = parameter;
    for (std::string& alias : model.source().aliases_of(parameter.name()))
      named[all.emplace_back(std::move(alias), TensorType{DType::float32, {}})] = parameter;
  }
  for (const Variable& match : matching(patterns, all)) {
    if (std::ranges::find(kept, named[match]) == kept.end()) named[match].set_frozen(true);
  }
}

Variables load_tensors(const Module& model, LazyTensors tensors, const Variables& optional,
                       const Setting& file, const Setting& skip) {
  const Pairing pairing(model, skip, optional, std::move(tensors));
  require_fit(pairing, file, skip);
  return pairing.load();
}

std::string fingerprint_of(const LazyTensors& tensors, std::string_view context) {
  constexpr int64_t kProbed = 256;
  constexpr int64_t kMostGaps = 15;
  Checksum sum;
  sum.add(context);
  for (const auto& [name, tensor] : tensors) {
    sum.add(name + to_string(tensor.type()));
    const int64_t count = std::min(tensor.count(), kProbed);
    const int64_t gaps = std::clamp<int64_t>(tensor.count() / kProbed - 1, 1, kMostGaps);
    for (int64_t i = 0; i <= gaps; ++i) {
      const Tensor probe = tensor.read((tensor.count() - count) * i / gaps, count);
      sum.add({reinterpret_cast<const char*>(probe.data()), probe.type().bytes()});
    }
  }
  return fmt::format("{:016x}", sum.value());
}

std::optional<std::string> fingerprint_of_weights(const Setting& settings) {
  if (settings["weights"].is_null()) return std::nullopt;
  try {
    return fingerprint_of(open_weights(settings["weights"]), "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

void require_no_mistyped_weights(const Setting& settings, const Setting& earlier) {
  if (settings["weights"].is_null() || earlier["weights"].is_null()) return;
  const std::filesystem::path now = settings["weights"].path();
  const std::filesystem::path before = earlier["weights"].path();
  if (!exists(now) && (exists(before) || now.filename() != before.filename()))
    open_weights(settings["weights"]);
}

void load_weights(Module& model, const Setting& settings, Reporter& reporter) {
  const Setting& file = settings["weights"];
  const Setting& skip = settings["skip_weights"];
  if (file.is_null() && !skip.is_null())
    skip.reject("there is no file to skip them in; set 'model.weights', or remove this key");
  if (file.is_null()) return;
  const Variables state = model.state();
  // An adapter, or a checkpoint of a run on the same base, lacks what the base has.
  LazyTensors tensors = with_outer_module(open_weights(file), model);
  SettingsOfWeights of_run = settings_of_weights(file.path());
  const std::string base_content = model.source().base_fingerprint();
  const bool has_same_base = !base_content.empty() && of_run[kBaseContent] == base_content;
  const Variables optional =
      is_peft_adapter(file.path()) || has_same_base ? state : model.fresh_state();
  if (const HfModel* base = HfModel::in(model); base != nullptr) {
    reorder_classes_of_weights(*base, settings, tensors);
    if (is_in_hf_folder(file.path())) unfold_target_scale(*base, tensors);
  }
  const Pairing pairing(model, skip, optional, std::move(tensors));
  require_matches(skip, pairing.skipped);
  require_fit(pairing, file, skip);
  require_settings_of_weights(settings, of_run);
  require_afresh(pairing, settings);
  require_alpha_of_adapters(pairing, settings["lora"], of_run);
  pairing.load();
  if (const auto* tuned = dynamic_cast<const WithReference*>(&model)) tuned->copy_weights();
  reporter.say(fmt::format("weights: {} of the model's {} tensors come from {}",
                           pairing.pairs.size(), state.size(), file.path().string()));
  if (!pairing.skipped.empty()) reporter.say("weights: skipped: " + summary(pairing.skipped));
}

}  // namespace tutti

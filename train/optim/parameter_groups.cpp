#include "train/optim/parameter_groups.h"

#include <fmt/core.h>
#include <algorithm>
#include <cmath>
#include <regex>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/options/name_pattern.h"

namespace tutti {
namespace {

/// The optimiser's settings for a parameter, in the given group or in none.
Setting settings_for(const Variable& parameter, const Setting& base, const Setting* group) {
  const bool has_own = group != nullptr && !(*group)["optimizer"].is_null();
  Setting settings = has_own ? (*group)["optimizer"] : base;
  if (has_own && !settings["groups"].items().empty())
    settings["groups"].reject("groups do not nest; list them all in optimizer.groups");
  settings.set("groups", Setting::list());
  const bool spares_vectors = base["decay"].is("matrices") || settings["decay"].is("matrices");
  const double usual_rate = settings["lr"].real();
  for (const char* key : {"lr", "weight_decay"}) {
    if (group != nullptr && !(*group)[key].is_null()) settings.set(key, (*group)[key]);
  }
  if (std::optional<Setting> other =
          optimizers().create(settings)->stand_in(parameter.type().shape)) {
    const double ratio = usual_rate == 0 ? 1 : settings["lr"].real() / usual_rate;
    other->set("lr", (*other)["lr"].real() * ratio);
    settings = *other;
  }
  if (spares_vectors && parameter.type().rank() < 2 && settings.find("weight_decay") != nullptr)
    settings.set("weight_decay", 0);
  return settings;
}

/// The start of a parameter's name up to its block's number, such as "encoder.layer.3". Empty if it
/// is in no numbered module.
std::string block_of(const std::string& name) {
  static const std::regex block(
      R"(^((?:[^.]*\.)*?\d+(?:\.(?:blocks|block|layers|layer)\.\d+)?)\.)");
  // These may be an nn.Sequential, whose layers have numbers too.
  static const std::regex end(R"((^|[._])(heads?|classifier|fc|stem|patch_embed\w*)\.)");
  std::smatch found;
  return std::regex_search(name, found, block) && !std::regex_search(found.str(1), end)
             ? found.str(1)
             : "";
}

/// How many layers lie above each parameter, as in BEiT: each block is a layer, and so is all that
/// comes before the first, and all after the last.
std::vector<int> layers_above(const Variables& by_use) {
  std::map<std::string, int> blocks;
  std::vector<int> layers;
  for (const Variable& parameter : by_use) {
    const std::string block = block_of(parameter.name());
    const auto next = static_cast<int>(blocks.size()) + 1;
    layers.push_back(!block.empty()   ? blocks.try_emplace(block, next).first->second
                     : blocks.empty() ? 0
                                      : next);
  }
  const int top = layers.empty() ? 0 : std::ranges::max(layers);
  for (int& layer : layers) layer = top - layer;
  return layers;
}

/// An optimiser may be a user's, and the step indexes its slots unchecked.
void dry_run(const ParameterGroups::Rule& rule) {
  Trace trace;
  const Tensor weight = trace.input({DType::float32, {2, 3}});
  Tensors slots(rule.optimizer->slot_names().size(), weight);
  const TensorTypes expected(slots.size() + 1, weight.type());
  const Tensor updated = rule.optimizer->update(
      weight, weight, slots, {ones({DType::float32, {}}), ones({DType::float64, {}})});
  slots.push_back(updated);
  if (types_of(slots) != expected) {
    throw InputError(fmt::format(
        "the optimizer {} must give a weight and its {} slots back in the type that they had",
        rule.name, expected.size() - 1));
  }
}

}  // namespace

Optimizer::Progress ParameterGroups::Rule::scaled(const Optimizer::Progress& progress) const {
  return {progress.learning_rate * rate_factor, progress.update_number};
}

ParameterGroups::ParameterGroups(const Setting& settings, const Variables& parameters)
    : settings_(settings) {
  std::map<Variable, const Setting*> groups;
  for (const Setting& group : settings["groups"].items()) {
    for (const Variable& parameter : matching(group["match"], parameters))
      groups.try_emplace(parameter, &group);
  }
  const Setting& base_rate = settings["lr"];
  const Setting& decay = settings["layer_decay"];
  const std::vector<int> above = decay.is_null() ? std::vector<int>() : layers_above(parameters);
  if (!above.empty() && std::ranges::max(above) == 0)
    decay.reject(
        "the model has no numbered blocks, such as 'layers.3'; give the rates in optimizer.groups");
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Variable& parameter = parameters[i];
    Setting own = settings_for(parameter, settings, groups[parameter]);
    if (!above.empty()) own.set("lr", own["lr"].real() * std::pow(decay.real(), above[i]));
    if (base_rate.real() == 0 && own["lr"].real() > 0) {
      base_rate.reject(
          "the other rates follow it, so it cannot be 0; to hold parameters still, "
          "use model.freeze");
    }
    of_parameter_[parameter.name()] = &add_rule(own, base_rate.real());
  }
}

const ParameterGroups::Rule& ParameterGroups::add_rule(const Setting& settings, double base_rate) {
  Rule& rule = rules_[to_string(settings)];
  if (rule.optimizer == nullptr) {
    rule = {optimizers().create(settings), settings["name"].text(),
            base_rate == 0 ? 1 : settings["lr"].real() / base_rate};
    dry_run(rule);
    rule.summary = fmt::format("{}, lr {:g}", rule.name, settings["lr"].real());
    if (const Setting* decay = settings.find("weight_decay"))
      rule.summary += fmt::format(", weight_decay {:g}", decay->real());
  }
  return rule;
}

}  // namespace tutti

#include "train/tasks/class_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/data/dataset/words.h"
#include "models/transformers/hf_model.h"
#include "train/tasks/label_meaning.h"

namespace tutti {
namespace {

constexpr std::string_view kPositiveWeight = "pos_weight";
constexpr std::array<std::string_view, 2> kWeightKeys{"class_weights", kPositiveWeight};

/// Classes without names go by their numbers, as the data writes those.
std::string number_of_class(const std::string& name, const Setting& blamed, const Task& task,
                            const Field& target) {
  const std::vector<std::string>& classes = task.label_names();
  if (classes.empty()) {
    for (const auto& [number, spelling] : target.spellings) {
      if (canonical(spelling) == canonical(name)) return std::to_string(number);
    }
    return name;
  }
  auto found = std::ranges::find(classes, name);
  // YAML and JSON spell Python's True otherwise.
  if (found == classes.end() && (name == "true" || name == "false"))
    found = std::ranges::find_if(classes, [&](const auto& own) { return spells(own, name); });
  if (found != classes.end()) return std::to_string(found - classes.begin());
  blamed.reject(fmt::format("there is no such class, but {}",
                            excerpt(fmt::to_string(fmt::join(classes, ", ")))));
}

/// Of two classes with names, class 1 is only the later in the alphabet.
Setting for_positive_class(const Setting& weight, const Task& task) {
  const Field& target = task.fields()[input_types(task.fields()).size()];
  if (weight.real() == 1 || target.class_names.size() != 2 || target.is_mask ||
      !is_integer(target.type.dtype))
    return weight;
  const std::vector<std::string>& names = target.class_names;
  if (const std::optional<size_t> positive = evident_positive(names))
    return Setting::map({{names[*positive], weight}});
  weight.reject(fmt::format("say which of '{}' and '{}' it is for, as in {{CLASS: {}}}", names[0],
                            names[1], weight.text()));
}

}  // namespace

Setting with_classes_numbered(Setting loss, const Task& task) {
  if (loss["name"].is("sum")) {
    std::vector<Setting> terms = loss["terms"].items();
    for (Setting& term : terms) term = with_classes_numbered(term, task);
    loss.set("terms", Setting::list(std::move(terms)));
  }
  if (const Setting* given = loss.find(kPositiveWeight);
      given != nullptr && given->kind() != Setting::Kind::map && given->reals().size() == 1 &&
      std::ranges::count(task.fields(), Field::Role::target, &Field::role) == 1)
    loss.set(std::string(kPositiveWeight),
             for_positive_class(given->items().empty() ? *given : given->items()[0], task));
  for (const std::string_view key : kWeightKeys) {
    const Setting* given = loss.find(key);
    if (given == nullptr || given->kind() != Setting::Kind::map) continue;
    const auto target = std::ranges::find(task.fields(), Field::Role::target, &Field::role);
    if (target == task.fields().end()) continue;
    Setting numbered = Setting::map();
    numbered.set_name(given->name());
    for (const std::string& name : given->keys())
      numbered.set(number_of_class(name, (*given)[name], task, *target), (*given)[name]);
    loss.set(std::string(key), numbered);
  }
  return loss;
}

void require_one_order_of_weights(const Setting& loss, Module& model) {
  const HfModel* base = HfModel::in(model);
  if (base == nullptr || std::ranges::is_sorted(base->stored_rows())) return;
  for (const Setting& term : loss["name"].is("sum") ? loss["terms"].items() : std::vector{loss}) {
    for (const std::string_view key : kWeightKeys) {
      const Setting* given = term.find(key);
      if (given == nullptr || given->kind() != Setting::Kind::list) continue;
      given->reject(
          "the model's id2label orders the classes otherwise than the data, so a list may be in "
          "either order; give the weights by name, as in {CLASS: 2}");
    }
  }
}

}  // namespace tutti

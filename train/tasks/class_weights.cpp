#include "train/tasks/class_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "models/transformers/hf_model.h"

namespace tutti {
namespace {

constexpr std::array kWeightKeys{"class_weights", "pos_weight"};

Setting in_order_of_classes(const Setting& by_name, std::vector<std::string> classes) {
  // Classes without names go by their numbers, and then each needs its weight.
  const size_t count = classes.empty() ? by_name.keys().size() : classes.size();
  while (classes.size() < count) classes.push_back(std::to_string(classes.size()));
  std::vector<double> weights(classes.size(), 1);
  for (const std::string& name : by_name.keys()) {
    const auto found = std::ranges::find(classes, name);
    if (found == classes.end()) {
      by_name[name].reject(fmt::format("there is no such class, but {}",
                                       excerpt(fmt::to_string(fmt::join(classes, ", ")))));
    }
    weights[found - classes.begin()] = by_name[name].real();
  }
  Setting list = list_of(weights);
  list.set_name(by_name.name());
  return list;
}

}  // namespace

Setting with_class_weights_listed(Setting loss, const Task& task) {
  if (loss["name"].is("sum")) {
    std::vector<Setting> terms = loss["terms"].items();
    for (Setting& term : terms) term = with_class_weights_listed(term, task);
    loss.set("terms", Setting::list(std::move(terms)));
  }
  for (const char* key : kWeightKeys) {
    const Setting* given = loss.find(key);
    if (given != nullptr && given->kind() == Setting::Kind::map)
      loss.set(key, in_order_of_classes(*given, task.label_names()));
  }
  return loss;
}

void require_one_order_of_weights(const Setting& loss, Module& model) {
  const HfModel* base = HfModel::in(model);
  if (base == nullptr || std::ranges::is_sorted(base->stored_rows())) return;
  for (const Setting& term : loss["name"].is("sum") ? loss["terms"].items() : std::vector{loss}) {
    for (const char* key : kWeightKeys) {
      const Setting* given = term.find(key);
      if (given == nullptr || given->kind() != Setting::Kind::list) continue;
      given->reject(
          "the model's id2label orders the classes otherwise than the data, so a list may be in "
          "either order; give the weights by name, as in {CLASS: 2}");
    }
  }
}

}  // namespace tutti

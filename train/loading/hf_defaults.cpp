#include "train/loading/hf_defaults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/peft_adapter.h"
#include "models/adapters/lora.h"
#include "train/loading/hf_base.h"

namespace tutti {
namespace {

using KeyPath = std::initializer_list<const char*>;

/// Null if any key on the way is absent.
const Setting& given_at(const Setting& whole, KeyPath path) {
  static const Setting kAbsent;
  const Setting* found = &whole;
  for (const char* key : path) found = found != nullptr ? found->find(key) : nullptr;
  return found != nullptr ? *found : kAbsent;
}

/// Sets a key that is absent, and makes the maps on the way to it.
void fill_in(Setting& whole, std::span<const char* const> path, const Setting& value) {
  if (whole.is_null()) whole = Setting::map();
  if (whole.kind() != Setting::Kind::map) return;
  const Setting* present = whole.find(path[0]);
  if (path.size() == 1 && present != nullptr) return;
  Setting member = path.size() == 1 ? value : given_at(whole, {path[0]});
  if (path.size() > 1) fill_in(member, path.subspan(1), value);
  whole.set(path[0], member);
}

void fill_in(Setting& whole, KeyPath path, const Setting& value) {
  fill_in(whole, std::span(path.begin(), path.size()), value);
}

/// A folder that exists comes before a repository of that name.
Setting folder_named(const Setting& name) {
  std::error_code absent;
  const auto cached = exists(name.path(), absent) ? std::nullopt : find_in_hub_cache(name.text());
  if (!cached) return name;
  Setting folder = Setting::from_path(absolute(*cached));
  folder.set_origin(name.origin());
  return folder;
}

void follow_adapter(Setting& model) {
  const std::filesystem::path folder = model["weights"].path();
  const PeftConfig adapter = read_peft_config(folder);
  std::vector<Setting> targets;
  std::vector<Setting> whole;
  for (const auto& [name, tensor] : open_peft_adapter(folder)) {
    if (name.ends_with(".lora_a")) targets.emplace_back(name.substr(0, name.rfind('.')));
    if (!name.ends_with(".lora_a") && !name.ends_with(".lora_b")) whole.emplace_back(name);
    if (name == "score.weight" || name == "classifier.weight" ||
        name == "classifier.out_proj.weight")
      fill_in(model, {"head", "outputs"}, tensor.shape().at(0));
  }
  fill_in(model, {"lora", "rank"}, adapter.rank);
  fill_in(model, {"lora", "alpha"}, adapter.alpha);
  fill_in(model, {"lora", "targets"}, Setting::list(targets));
  fill_in(model, {"train"}, Setting::list(whole));
  if (const Setting& alpha = given_at(model, {"lora", "alpha"});
      !alpha.is_null() && alpha.real() != adapter.alpha)
    alpha.reject(
        fmt::format("model.lora.alpha must be the adapter's own, {}; leave it out", adapter.alpha));
}

Setting with_folders_found(Setting model) {
  model.set("hf", folder_named(model["hf"]));
  const std::filesystem::path folder = model["hf"].path();
  if (is_peft_adapter(folder) && !has_safetensors(folder) &&
      given_at(model, {"weights"}).is_null()) {
    const PeftConfig adapter = read_peft_config(folder);
    Setting base(adapter.base);
    base.set_origin({.source = (folder / "adapter_config.json").string()});
    model.set("weights", model["hf"]);
    model.set("hf", folder_named(base));
    const std::string now = fingerprint_of_folder(model["hf"].path());
    if (!adapter.base_fingerprint.empty() && !now.empty() && now != adapter.base_fingerprint) {
      model["weights"].reject(
          fmt::format("its base, {}, has changed since the adapter was trained; put that back, or "
                      "name a base in model.hf and the adapter in model.weights",
                      adapter.base));
    }
  }
  const Setting& weights = given_at(model, {"weights"});
  if (weights.kind() == Setting::Kind::scalar && is_peft_adapter(weights.path()))
    follow_adapter(model);
  if (given_at(model, {"lora"}).kind() == Setting::Kind::map)
    fill_in(model, {"lora", "targets"}, kAllLinear);
  return model;
}

/// Whether a size of one number is a square's side, or else the shorter side. Rejects a class of
/// processor that takes steps of its own.
bool resizes_to_square(const Setting& processor) {
  const Setting& newer = given_at(processor, {"image_processor_type"});
  const Setting& kind = newer.is_null() ? given_at(processor, {"feature_extractor_type"}) : newer;
  const auto is_kind = [&](const std::string& name) {
    return kind.text().starts_with(name + "ImageProcessor") || kind.is(name + "FeatureExtractor");
  };
  if (kind.is_null() || std::ranges::any_of(std::array{"ViT", "DeiT", "Beit", "Siglip"}, is_kind))
    return true;
  if (is_kind("Bit") || is_kind("CLIP")) return false;
  kind.reject(fmt::format("tutti lacks the steps of a {}; give data.transforms", kind.text()));
}

const char* interpolation_in(const Setting& processor) {
  const Setting& filter = given_at(processor, {"resample"});
  if (filter.is_null() || filter.integer() == kPillowBilinear) return "bilinear";
  if (filter.integer() == kPillowBicubic) return "bicubic";
  filter.reject("tutti resizes bilinearly (2) or bicubically (3); give data.transforms");
}

/// So that a task's keys need not come with its name.
void fill_in_task(Setting& config) {
  const Setting& format = given_at(config, {"data", "train", "format"});
  if (given_at(config, {"task"}).kind() != Setting::Kind::map) return;
  if (format.is("preferences")) fill_in(config, {"task", "name"}, "dpo");
  if (format.is("chat") || format.is("documents"))
    fill_in(config, {"task", "name"}, "language_model");
}

bool is_step(const Setting& step, std::initializer_list<const char*> names) {
  const Setting& name = step.kind() == Setting::Kind::map ? given_at(step, {"name"}) : step;
  return std::ranges::any_of(names, [&](const char* own) { return name.is(own); });
}

/// Of a list that is not resolved yet. Null if it has none.
Setting normalization_in(const Setting& list) {
  for (const Setting& step : list.items()) {
    if (is_step(step, {"normalize", "standardize"})) return step;
  }
  return {};
}

/// For pixels from 0 to 1. Null if it has none.
Setting normalization_of(const Setting& processor) {
  if (given_at(processor, {"do_normalize"}).is("false") ||
      given_at(processor, {"do_rescale"}).is("false") ||
      given_at(processor, {"image_mean"}).is_null())
    return {};
  return Setting::map(
      {{"name", "normalize"}, {"mean", processor["image_mean"]}, {"std", processor["image_std"]}});
}

/// A list of the user's own, as for augmentation, gets the usual step unless it has another.
void fill_in_normalization(Setting& config, const char* key, const Setting& usual) {
  Setting data = config["data"];
  const Setting list = given_at(data, {key});
  if (usual.is_null() || list.kind() != Setting::Kind::list || !normalization_in(list).is_null())
    return;
  std::vector<Setting> steps = list.items();
  const auto comes_later = [](const Setting& step) {
    return is_step(step, {"random_erasing", "mixup", "cutmix"});
  };
  steps.insert(std::ranges::find_if(steps, comes_later), usual);
  Setting completed = Setting::list(std::move(steps));
  completed.set_origin(list.origin());
  data.set(key, completed);
  config.set("data", data);
}

/// So that image files become the pixels that the model was trained on.
void fill_in_images(Setting& config) {
  const Setting format = given_at(config, {"data", "train", "format"});
  const bool are_files = format.is("image_folder") || format.is("webdataset") ||
                         format.is("recordio") ||
                         !given_at(config, {"data", "train", "image"}).is_null();
  if (!are_files && !format.is("cifar10") && !format.is("cifar100")) return;
  const std::filesystem::path folder = config["model"]["hf"].path();
  std::error_code absent;
  if (are_files && exists(folder / "config.json", absent)) {
    const Setting channels = given_at(read_json_settings(folder / "config.json"), {"num_channels"});
    if (channels.is_null() || channels.is("3")) fill_in(config, {"data", "train", "channels"}, 3);
  }
  const std::filesystem::path file = folder / "preprocessor_config.json";
  if (!exists(file, absent)) return;
  const Setting processor = read_json_settings(file);
  if (given_at(config, {"data", "transforms"}).is_null())
    fill_in(config, {"data", "transforms"}, image_transforms(processor));
  fill_in_normalization(config, "transforms", normalization_of(processor));
  fill_in_normalization(config, "eval_transforms", normalization_in(config["data"]["transforms"]));
}

/// The `problem_type` of the classifier that a model starts with, or null.
Setting problem_of(const Setting& model) {
  if (const Setting& given = given_at(model, {"config", "problem_type"}); !given.is_null())
    return given;
  const Setting& weights = given_at(model, {"weights"});
  const bool has_weights = weights.kind() == Setting::Kind::scalar;
  const bool has_adapter = has_weights && is_peft_adapter(weights.path());
  if (has_adapter && given_at(model, {"skip_weights"}).is_null()) {
    if (const std::string own = read_peft_config(weights.path()).problem_type; !own.empty())
      return own;
  }
  const std::filesystem::path file =
      (has_weights && !has_adapter ? weights : model["hf"]).path() / "config.json";
  if (std::error_code absent; !exists(file, absent)) return {};
  const Setting keys = read_json_settings(file);
  // An adapter brings a head, which is the base's own if it has that one's size.
  const Setting& outputs = given_at(model, {"head", "outputs"});
  const bool keeps_head =
      given_at(model, {"head"}).is_null() ||
      (has_adapter && outputs.is(std::to_string(given_at(keys, {"id2label"}).items().size())));
  if (!keeps_head) return {};
  // Without that key, transformers takes a lone output for a number.
  const Setting& named = given_at(keys, {"problem_type"});
  return named.is_null() && given_at(keys, {"id2label"}).items().size() == 1 ? "regression" : named;
}

/// So that a model's own classifier goes on with the loss that transformers gives it.
void fill_in_loss(Setting& config) {
  if (!given_at(config, {"loss"}).is_null()) return;
  const Setting problem = problem_of(config["model"]);
  if (problem.is("regression")) config.set("loss", "mse");
  if (problem.is("multi_label_classification")) config.set("loss", "binary_cross_entropy");
}

void fill_in_recipe(Setting& config) {
  const Setting& optimizer = given_at(config, {"optimizer"});
  if (optimizer.kind() == Setting::Kind::scalar)
    config.set("optimizer", Setting::map({{"name", optimizer}}));
  fill_in(config, {"optimizer", "name"}, "adamw");
  const bool is_pretrained = !given_at(config, {"model", "reinitialize"}).is("*");
  if (is_pretrained && given_at(config, {"optimizer", "name"}).is("adamw")) {
    const double rate =
        given_at(config, {"data", "train", "format"}).is("preferences") ? 1e-6 : 2e-5;
    fill_in(config, {"optimizer", "lr"},
            given_at(config, {"model", "lora"}).is_null() ? rate : 10 * rate);
  }
  fill_in(config, {"train", "batch_size"}, 16);
  fill_in(config, {"train", "accumulate"}, "auto");
  fill_in(config, {"train", "recompute"}, "auto");
}

}  // namespace

Setting image_transforms(const Setting& keys) {
  const auto is_on = [&](const char* key, bool usual) {
    return given_at(keys, {key}).is_null() ? usual : keys[key].flag();
  };
  const auto sides = [](const Setting& size) {
    if (size.kind() != Setting::Kind::map) return Setting::list({size, size});
    return size.find("shortest_edge") != nullptr ? size["shortest_edge"]
                                                 : Setting::list({size["height"], size["width"]});
  };
  std::vector<Setting> steps;
  const Setting size = keys.find("size") != nullptr ? keys["size"] : 224;
  const bool is_shorter_side = !resizes_to_square(keys) && size.kind() != Setting::Kind::map;
  if (size.find("longest_edge") != nullptr && !size["longest_edge"].is_null())
    size.reject("tutti lacks a 'longest_edge'; give data.transforms");
  if (is_on("do_resize", true))
    steps.push_back(Setting::map({{"name", "resize"},
                                  {"size", is_shorter_side ? size : sides(size)},
                                  {"interpolation", interpolation_in(keys)}}));
  if (is_on("do_center_crop", false))
    steps.push_back(Setting::map(
        {{"name", "center_crop"}, {"size", sides(keys["crop_size"])}, {"rounding", "down"}}));
  if (!is_on("do_rescale", true))
    keys.origin().reject("tutti lacks 'do_rescale: false'; give data.transforms");
  if (const Setting& factor = given_at(keys, {"rescale_factor"});
      !factor.is_null() && std::abs((factor.real() * 255) - 1) > 1e-4)
    keys.origin().reject("tutti lacks a 'rescale_factor' other than 1/255; give data.transforms");
  if (is_on("do_normalize", true))
    steps.push_back(Setting::map(
        {{"name", "normalize"}, {"mean", keys["image_mean"]}, {"std", keys["image_std"]}}));
  return Setting::list(steps);
}

Setting with_hf_defaults(Setting config) {
  if (given_at(config, {"model", "hf"}).kind() != Setting::Kind::scalar) return config;
  config.set("model", with_folders_found(config["model"]));
  fill_in_recipe(config);
  fill_in_task(config);
  fill_in_loss(config);
  fill_in_images(config);
  return config;
}

}  // namespace tutti

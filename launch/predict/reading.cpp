#include "launch/predict/reading.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/images/mask_colours.h"
#include "io/data/formats/tables/table_columns.h"
#include "models/losses/logits.h"
#include "models/losses/output_form.h"

namespace tutti {

Reading::Reading(Module& model, const TensorTypes& sample, Preparation preparation, Setting loss)
    : preparation_(std::move(preparation)), loss_(std::move(loss)) {
  if (!loss_.is_null()) {
    const std::vector<std::string> names = model.output_names();
    const Setting* named = loss_.find("output");
    if (const Setting* listed = loss_.find("outputs"); listed != nullptr && !listed->is_null())
      named = &listed->items().at(0);
    for (size_t i = 0; named != nullptr && i < names.size(); ++i)
      output_ = named->is(names[i]) ? i : output_;
    const std::vector<OutputForm> forms =
        as_recorded(find_output_forms(model, sample), names, preparation_.output_forms);
    form_ = as_configured(forms.empty() ? OutputForm() : forms.at(output_), loss_);
  }
  if (loss_.is_null() || loss_["name"].is("contrastive") || loss_["name"].is("none"))
    preparation_ = {};
  if (const Setting* columns =
          preparation_.fitted.is_null() ? nullptr : preparation_.fitted.find("columns")) {
    target_columns_ = target_columns(preparation_);
    has_sets_ = TableSchema::parse(*columns).is_multi_label();
    for (const Setting& target : (*columns)["targets"].items()) {
      if (const Setting* own = target.find("separator"); own != nullptr && !own->is(""))
        separator_ = own->text();
    }
  }

  constexpr int64_t kSamples = 2;
  TensorTypes batch = sample;
  for (TensorType& type : batch) type.shape.insert(type.shape.begin(), kSamples);
  const RandomKey key(0);
  const Graph graph = trace(
      [&](const Tensors& x) {
        const Tensors outputs = model.call(x);
        if (outputs.at(output_).rank() == 0 || outputs[output_].size(0) != kSamples)
          throw InputError("the model's output has no axis of samples");
        return Tensors{outputs[output_], finish(outputs)};
      },
      batch);
  const Shape& output = graph.type(graph.outputs[0]).shape;
  shape_ = graph.type(graph.outputs[1]).shape;
  shape_.erase(shape_.begin());
  if (!classifies()) return;
  // A lone score has become two probabilities.
  const bool has_one_output = kSamples * element_count(shape_) > element_count(output);
  kind_ = is_yes_or_no() && !has_one_output ? Kind::labels
          : shape_.size() == 3              ? Kind::mask
          : shape_.size() > 1               ? Kind::sequence
                                            : Kind::one_class;
}

bool Reading::classifies() const {
  const auto names = {"cross_entropy", "binary_cross_entropy", "hinge", "dice", "kl_divergence"};
  return !preparation_.class_names.empty() ||
         (!loss_.is_null() &&
          std::ranges::any_of(names, [&](const char* name) { return loss_["name"].is(name); }));
}

Tensor Reading::finish(const Tensors& outputs) const {
  Tensor x = cast(outputs.at(output_), DType::float32);
  if (!classifies()) return x;
  if (x.rank() == 1) x = unsqueeze(x, 1);
  const Setting* given = loss_.find("class_axis");
  int usual = usual_class_axis(form_);
  if (x.rank() == 4) usual = form_.class_axis.value_or(x.size(1) > 1 && x.size(-1) == 1 ? -1 : 1);
  if (is_yes_or_no())
    usual = x.size(1) == 1 && form_.feature_axis != x.rank() - 1
                ? 1
                : -1;  // Labels stay in the model's order.
  x = move_axis(
      x, given == nullptr || given->is_null() ? usual : static_cast<int>(given->integer()), -1);
  const bool is_binary = x.size(-1) == 1;
  x = is_binary || is_yes_or_no() ? sigmoid(binary_logits(x, form_))
                                  : softmax(class_logits(x, form_));
  return is_binary ? concat({1 - x, x}, -1) : x;
}

std::string Reading::label_of(int64_t number) const {
  const std::vector<std::string>& names =
      target_columns_.size() > 1 ? target_columns_ : preparation_.class_names;
  if (number < std::ssize(names)) return names[number];
  const auto spelling = preparation_.class_spellings.find(number);
  return spelling == preparation_.class_spellings.end() ? std::to_string(number) : spelling->second;
}

std::vector<uint32_t> Reading::colours() const {
  if (preparation_.fitted.is_null())
    return shape_.back() == 2 ? std::vector<uint32_t>{0, 0xFFFFFF} : std::vector<uint32_t>();
  if (const Setting* listed = preparation_.fitted.find("colors"))
    return MaskColours(*listed).colours();
  const Setting* palette = preparation_.fitted.find("palette");
  const std::vector<int64_t> colours = palette != nullptr ? palette->integers() : Shape();
  return {colours.begin(), colours.end()};
}

std::vector<int64_t> Reading::likeliest(std::span<const float> result) const {
  std::vector<int64_t> numbers;
  for (size_t first = 0; first < result.size(); first += shape_.back()) {
    const std::span row = result.subspan(first, shape_.back());
    numbers.push_back(std::ranges::max_element(row) - row.begin());
  }
  return numbers;
}

std::vector<std::string> Reading::likely_labels(std::span<const float> result) const {
  std::vector<std::string> labels;
  for (size_t i = 0; i < result.size(); ++i) {
    if (result[i] > 0.5) labels.push_back(label_of(static_cast<int64_t>(i)));
  }
  return labels;
}

std::string Reading::spelled(std::span<const float> result, size_t i) const {
  const auto& [means, deviations] = preparation_.target_scale;
  if (means.empty()) return fmt::to_string(result[i]);
  const double mean = means[i % means.size()];
  const double deviation = deviations[i % means.size()];
  // A mean far above the deviation adds digits of its own.
  const auto added = static_cast<int>(std::log10(std::max(std::abs(mean) / deviation, 1.0)));
  return fmt::format("{:.{}g}", (result[i] * deviation) + mean, 7 + added);
}

void Reading::require_probabilities(std::span<const float> result,
                                    const std::vector<int64_t>& word_starts) const {
  const auto is_nan = [](float x) { return std::isnan(x); };
  const auto word_is_nan = [&](int64_t start) {
    return start >= 0 &&
           std::ranges::any_of(result.subspan(start * shape_.back(), shape_.back()), is_nan);
  };
  if (kind_ == Kind::numbers || std::ranges::none_of(result, is_nan)) return;
  if (word_starts.empty() || kind_ != Kind::sequence ||
      std::ranges::any_of(word_starts, word_is_nan))
    throw BadSample(
        "the model gives it NaN, as it may an empty text or an input that is not finite");
}

void Reading::describe(std::span<const float> result, const std::vector<int64_t>& word_starts,
                       Json& record) const {
  if (kind_ == Kind::sequence) {
    const std::vector<int64_t> classes = likeliest(result);
    if (word_starts.empty()) record["classes"] = classes;
    // The label of each word is that of its first token.
    for (const int64_t start : word_starts)
      record["labels"].push_back(start < 0 ? Json() : Json(label_of(classes[start])));
    return;
  }
  std::vector<double> numbers;
  for (size_t i = 0; i < result.size(); ++i)
    numbers.push_back(std::strtod(spelled(result, i).c_str(), nullptr));
  if (kind_ == Kind::numbers) {
    record[numbers.size() == 1 ? "value" : "values"] =
        numbers.size() == 1 ? Json(numbers[0]) : Json(numbers);
    return;
  }
  if (kind_ == Kind::one_class) {
    const int64_t best = likeliest(result)[0];
    record.update({{"label", label_of(best)}, {"class", best}, {"probability", numbers[best]}});
  } else if (shape_.size() == 1) {
    record["labels"] = likely_labels(result);
  }
  if (kind_ == Kind::labels || numbers.size() == 2) record["probabilities"] = numbers;
}

std::vector<std::string> Reading::headings(size_t count) const {
  if (kind_ != Kind::numbers && shape_.size() > 1)
    throw InputError(
        "this model gives a sequence or a mask for each sample, which no row of a table holds; use "
        "--format jsonl");
  const bool has_names = count > 1 && target_columns_.size() == count;
  std::vector<std::string> all;
  if (kind_ != Kind::numbers) all.emplace_back("label");
  for (size_t i = 0; i < count; ++i) {
    const std::string name = label_of(static_cast<int64_t>(i));
    all.push_back(kind_ != Kind::numbers ? "probability_" + name
                  : count == 1           ? "value"
                                         : "value_" + (has_names ? name : std::to_string(i)));
  }
  return all;
}

std::optional<std::string> Reading::label_cell(std::span<const float> result) const {
  if (kind_ == Kind::one_class) return label_of(likeliest(result)[0]);
  if (kind_ != Kind::labels) return std::nullopt;
  return fmt::to_string(fmt::join(likely_labels(result), separator_));
}

void Reading::append_numbers(std::span<const float> result, std::string& row) const {
  for (size_t i = 0; i < result.size(); ++i)
    row += spelled(result, i) + (i + 1 < result.size() ? ',' : '\n');
}

}  // namespace tutti

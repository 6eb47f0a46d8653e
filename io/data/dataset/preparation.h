#pragma once

// The record of a model's preprocessing, which keeps inference consistent with training.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/shape.h"
#include "core/options/setting.h"

#pragma GCC visibility push(default)
namespace tutti {

/// What was taken from some numbers to standardise them, for each along the last axis. An original
/// is `number * deviation + mean`. Both lists are empty if nothing was.
struct Scale {
  std::vector<double> means;
  std::vector<double> deviations;

  bool operator==(const Scale&) const = default;
};

/// Checksums that tell whether a config sets aside samples which a model was trained on.
struct SplitRecord {
  std::string content;  ///< Of the training set.
  std::string choice;   ///< Of the settings that set some of it aside.
  std::string path;     ///< Empty for data without files.

  bool operator==(const SplitRecord&) const = default;
};

/// It goes up with any change to what the same files and settings give a model. A stored run or
/// model keeps its own version, so its data is always read by the rules that it was trained under.
inline constexpr int kPreparationVersion = 2;

/// How raw samples become a model's inputs, with all that was fitted to the training set.
/// Evaluation and prediction both follow it, and checkpoints and exported models carry it.
struct Preparation {
  std::string format;  ///< Of the training set.
  Setting fitted;      ///< What that format learnt: columns, categories, a tokenizer.
  /// If samples are images, their height, width and channels. A side is 0 if it varies.
  Shape image_shape;
  Setting transforms = Setting::list();  ///< Those of evaluation.
  std::vector<std::string> class_names;
  Scale target_scale;
  std::map<int64_t, std::string> class_spellings;  ///< See `Field::spellings`.
  int image_bits = 8;                              ///< Of a level that is decoded: 8 or 16.
  bool ignores_alpha = false;
  int version = kPreparationVersion;
  /// Whether the model's outputs are probabilities, where only the training set could show that.
  Setting output_forms;
  /// Where labels are class numbers, different ones that training had, in order. Of many it has
  /// only a few, which is enough to tell two classes from more.
  std::vector<int64_t> some_labels;
  /// Of a target with numbers for each pixel, which crops follow. It counts from the end.
  std::optional<int> map_height_axis;
  std::vector<SplitRecord>
      splits;  ///< Of each job that has trained the model. Its own is the last.
};

/// The names of a table's targets. Nothing for other data.
std::vector<std::string> target_columns(const Preparation& preparation);
/// What a model's outputs stand for: the classes, or else several target columns. May be empty.
std::vector<std::string> names_of_outputs(const Preparation& preparation);

// The keys of an exported model's metadata that tutti reads back.
inline constexpr const char* kPreparationKey = "tutti.preparation";
inline constexpr const char* kLossKey = "tutti.loss";

std::string to_json(const Preparation& preparation);
/// Throws an `InputError` that names the `source` if the text is damaged, or from a newer tutti.
Preparation parse_preparation(std::string_view json, const std::string& source);

}  // namespace tutti
#pragma GCC visibility pop

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/options/setting.h"
#include "core/shape.h"

namespace tutti {

/// What was taken from some numbers to standardise them, for each along the last axis. An original
/// is `number * deviation + mean`. Both lists are empty if nothing was.
struct Scale {
  std::vector<double> means;
  std::vector<double> deviations;

  bool operator==(const Scale&) const = default;
};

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
};

std::string to_json(const Preparation& preparation);
/// Throws an `InputError` that names the `source` if the text is damaged, or from a newer tutti.
Preparation parse_preparation(std::string_view json, const std::string& source);

}  // namespace tutti

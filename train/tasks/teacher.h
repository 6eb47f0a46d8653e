#pragma once

// The frozen model of distillation. It is given the student's inputs, and its outputs are put in
// the student's terms: its order of classes, and its units.

#include <memory>

#include "autograd/module.h"
#include "io/data/dataset/preparation.h"
#include "models/losses/loss.h"

namespace tutti {

class Teacher {
 public:
  /// `file` names an ONNX file or a finished run. It is rejected if it records that its inputs or
  /// outputs mean something else than the `student`'s, or that it was trained on samples which the
  /// resolved section `data` sets aside.
  Teacher(const Setting& file, const TensorTypes& inputs, const Preparation& student,
          const Setting& data);

  Module& model() const { return *model_; }
  std::vector<OutputForm>& forms() { return forms_; }

  /// The student's prediction, with what the teacher makes of the inputs in place of its outputs.
  /// `class_axis` is the loss's, or null.
  Prediction predict(const Tensors& inputs, Prediction student, const Setting* class_axis) const;

 private:
  void match_classes(const Setting& file, const std::vector<std::string>& own,
                     const std::vector<std::string>& wanted);

  std::unique_ptr<Module> model_;
  std::vector<OutputForm> forms_;
  int64_t class_count_ = 0;  ///< Of its own, if `classes_` picks from them.
  Shape classes_;            ///< For each of the student's classes, its own number.
  Scale target_scale_;       ///< The student's, if its own outputs are in the targets' units.
};

}  // namespace tutti

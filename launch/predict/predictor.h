#pragma once

// Runs a trained model over raw samples. The ranks share each batch.

#include "core/runtime/program.h"
#include "dist/communicator.h"
#include "io/data/loader.h"
#include "io/data/pipeline.h"
#include "io/data/sliding_windows.h"
#include "io/files/file.h"
#include "io/onnx/imported_model.h"
#include "launch/predict/records.h"

namespace tutti {

class Predictor {
 public:
  /// `loss` is null for plain numbers.
  Predictor(onnx_import::OnnxModel file, const Setting& model_settings,
            const Preparation& preparation, const Setting& loss, Pipeline data,
            const RecordWriter::Form& form, Backend& backend);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;

  const Pipeline& data() const { return data_; }
  const std::string& header() const { return writer_.header(); }
  /// Rank 0's sink gets the records in order. All ranks call this together, and get the faults of
  /// their own skipped samples.
  std::vector<std::string> run(std::optional<int64_t> batch_size, bool skips,
                               Communicator& communicator, const Sink& sink);

 private:
  using Visitor =
      std::function<void(int64_t sample, std::span<const float> result, const Shape& shape)>;

  void predict_batch(const Batch& batch, const Sampler& sampler, int64_t step,
                     const Visitor& visit);
  void predict_windows(const SlidingWindows& image, int64_t batch_size, const Visitor& visit);
  std::string predict_mask(int64_t sample, int64_t batch_size);
  std::string predict_map(int64_t sample, int64_t batch_size);
  /// Of a sample's result, once its windows are joined.
  Shape whole_shape() const;

  Pipeline data_;
  Backend& backend_;
  std::vector<size_t> bound_;  ///< The field for each of the model's inputs.
  bool takes_any_length_;
  onnx_import::ImportedModel model_;
  Reading reading_;
  /// Where the result has numbers for each pixel of a crop, the axis of its height.
  std::optional<int> map_axis_;
  RecordWriter writer_;
  Compiled infer_;
};

}  // namespace tutti

#pragma once

// The keys of `model` that fine-tuning uses.

#include "autograd/module.h"
#include "core/options/setting.h"
#include "io/run/reporter.h"

namespace tutti {

/// Among the settings that a checkpoint keeps, the `base_fingerprint` of its model.
inline constexpr const char* kBaseContent = "the content of the folder in model.hf";

/// Freezes the parameters that `freeze` names, but for those of `train`.
void freeze_parameters(const Module& model, const Setting& settings);

/// Makes tensors the sources of the model's variables of the same names, and returns those. Rejects
/// the `file` for a tensor that either side lacks or has in another shape, unless it is `optional`
/// or `skip` names it, and then changes nothing.
Variables load_tensors(const Module& model, LazyTensors tensors, const Variables& optional,
                       const Setting& file, const Setting& skip);

/// The tensors that the key `weights` names.
LazyTensors open_weights(const Setting& given);

/// `load_tensors` with `weights` and `skip_weights`, if the first is given.
void load_weights(Module& model, const Setting& settings, Reporter& reporter);

/// It sees each tensor in some places, since it is taken at every start. Training changes all of
/// them.
std::string fingerprint_of(const LazyTensors& tensors, std::string_view context);

/// That of `weights`, if that is given and can be read.
std::optional<std::string> fingerprint_of_weights(const Setting& settings);
/// A run resumes without its first weights, even after a move. This rejects `weights` if it names
/// other ones than it did `earlier`, and those are absent.
void require_no_mistyped_weights(const Setting& settings, const Setting& earlier);

}  // namespace tutti

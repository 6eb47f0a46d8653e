#include "io/data/length_grouping.h"

#include <algorithm>
#include <map>

#include "core/graph/tensor.h"
#include "io/data/dataset/sampler.h"

namespace tutti {
namespace {

/// A sparse vector, by its places.
using TargetVector = std::map<int64_t, double>;

/// Labels are taken as the share of each class.
enum class TargetKind : bool { numbers, labels };

TargetVector vector_of(const Tensor& target, TargetKind kind) {
  TargetVector vector;
  std::vector<double> values = target.values();
  if (kind == TargetKind::labels) {
    std::erase_if(values, [](double label) { return label < 0; });
    for (const double label : values)
      vector[static_cast<int64_t>(label)] += 1 / static_cast<double>(values.size());
    return vector;
  }
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) vector[i] = values[i];
  }
  return vector;
}

struct TargetMoments {
  void add(const TargetVector& vector) {
    ++count;
    for (const auto& [place, value] : vector) {
      sum[place] += value;
      squares += value * value;
    }
  }
  /// The sum of the squared distances from the mean.
  double scatter() const {
    double of_mean = 0;
    for (const auto& [place, total] : sum) of_mean += total * total / count;
    return squares - of_mean;
  }

  double count = 0;
  double squares = 0;
  TargetVector sum;
};

/// The share of the targets' variance that length explains, less what it would by chance.
double explained_by_length(const Dataset& data, TargetKind kind) {
  constexpr int64_t kMostRead = 4096;
  const Tensor target = Tensor::empty(data.fields().back().type);
  TargetMoments all;
  std::map<int64_t, TargetMoments> by_length;
  const int64_t count = std::min(kMostRead, data.size());
  for (int64_t i = 0; i < count; ++i) {
    const int64_t sample = sample_of_stratum(i, count, data.size());
    if (!read_if_valid(data, sample, data.fields().size() - 1, target.data())) continue;
    const TargetVector vector = vector_of(target, kind);
    all.add(vector);
    by_length[data.padded_length(sample)].add(vector);
  }
  const auto groups = static_cast<double>(by_length.size());
  if (all.count <= groups || all.scatter() <= 0) return 0;
  double within = 0;
  for (const auto& [length, own] : by_length) within += own.scatter();
  return 1 - (within / (all.count - groups) / (all.scatter() / (all.count - 1)));
}

}  // namespace

double design_effect_of_lengths(const Dataset& data, int64_t batch_size) {
  const Field& field = data.fields().back();
  if (field.role != Field::Role::target) return 1;
  // A whole number may be a class or a quantity.
  double explained = field.is_padded ? 0 : explained_by_length(data, TargetKind::numbers);
  if (is_integer(field.type.dtype))
    explained = std::max(explained, explained_by_length(data, TargetKind::labels));
  return 1 + (static_cast<double>(batch_size - 1) * explained);
}

}  // namespace tutti

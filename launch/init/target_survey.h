#pragma once

// What `tutti init` finds out about a dataset's targets.

#include <filesystem>
#include <set>

#include "io/data/dataset/dataset.h"

namespace tutti {

/// The default of a loss's `ignore_index`.
inline constexpr int64_t kIgnoredLabel = -100;

/// The greatest level of a mask: 255, or 65535 if it is of 16 bits and has that.
int64_t white_of(const Dataset& data);
/// Whether white marks pixels without a label, as in Pascal VOC. Among shades that are spread out
/// to be told apart by eye, such as 0, 128 and 255, it is one more class.
bool ignores_white(const Dataset& data);
/// The different numbers in a target of integers.
std::set<int64_t> labels_in(const Dataset& data);
/// Whether a table's target is a quantity. Whole numbers are classes only if they run from 0 or 1
/// without a gap, and repeat; prices and ages do not.
bool is_quantity(const Dataset& table);
/// An array of whole numbers that do not run from 0 may be classes or a quantity, unless a model
/// has an output for each.
void require_class_numbers(const Dataset& data, const std::filesystem::path& path,
                           int64_t known_classes);
/// How targets that are all 0 or 1, and no class numbers, stand for classes.
enum class Flags : uint8_t { none, one_hot, independent };
Flags flags_in(const Dataset& data);
/// Whether a table's target is -1 and 1, and perhaps 0, which are classes.
bool has_signs(const Dataset& table);
/// The classes or the numbers that a model must give.
int64_t outputs_for(const Dataset& data);

struct ClassShares {
  int64_t classes = 0;
  std::string rarest;       ///< Its label.
  double rarest_share = 0;  ///< Of the samples.
  double imbalance = 1;     ///< The largest class's size over its size.
};
/// Nothing unless each sample has one class.
std::optional<ClassShares> class_shares(const Dataset& data);

}  // namespace tutti

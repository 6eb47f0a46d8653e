#pragma once

// The fields of packed text, which are all int64. A sample is one sequence, or for a preference
// two.

#include <algorithm>

#include "io/data/dataset/dataset.h"

namespace tutti {

/// Their places among a dataset's fields, and so among a task's arguments.
enum PackedField : uint8_t {
  packed_tokens,
  packed_positions,  ///< From 0 in each sequence.
  packed_serials,    ///< Each token's number in its corpus, which its random numbers follow.
  packed_labels,     ///< The next token where that is a target, and else `kNoTarget`.
};
inline constexpr int64_t kNoTarget = -100;

inline Fields packed_fields(int64_t longest, int64_t vocabulary) {
  Fields fields;
  for (const char* name : {"input_ids", "position_ids", "serials", "labels"})
    fields.push_back({.name = name, .type = {DType::int64, {longest}}, .is_packed = true});
  fields[packed_tokens].classes = vocabulary;
  fields[packed_labels].role = Field::Role::target;
  return fields;
}

/// Ends a row with one more sequence, which has no target.
inline void write_packed_padding(std::span<std::byte* const> fields, int64_t count) {
  const auto fill = [&](PackedField field, int64_t tokens, int64_t value) {
    std::fill_n(reinterpret_cast<int64_t*>(fields[field]), tokens, value);
  };
  fill(packed_tokens, count, 0);
  fill(packed_positions, count, 1);  // It may be longer than a model's context.
  fill(packed_positions, std::min<int64_t>(count, 1), 0);
  fill(packed_serials, count, 0);
  fill(packed_labels, count, kNoTarget);
}

}  // namespace tutti

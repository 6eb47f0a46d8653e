#pragma once

// Reading the parts of a value: `a.b`, `a[b]`, slices and iteration, as Jinja's sandbox does them.

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

/// `subject.name`, which prefers a method to an item.
Value attribute_of(const Value& subject, std::string_view name);
/// `subject[key]`, which prefers an item to a method.
Value item_of(const Value& subject, const Value& key);
/// A bound that is left out is None.
Value slice_of(const Value& subject, const Value& start, const Value& stop, const Value& step);

size_t length_of(const Value& value);
/// Of a list, a tuple, a view or a range. The index must be in range.
Value element(const Value& sequence, size_t index);
/// What iterating yields, in a form that `element` takes.
Value sequence_of(const Value& iterable);
Values elements_of(const Value& iterable);
/// A dict's items, as tuples.
Values pairs_of(const Value& dict);

Value range_value(int64_t start, int64_t stop, int64_t step);

}  // namespace tutti::jinja

#pragma once

// How a format accounts for what it does not give to the model as it is stored. Every command that
// opens the data shows these remarks, and a run's summary keeps their counts.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace tutti {

struct Remark {
  std::string what;  ///< A plural, such as "rows left out for lack of a target".
  int64_t count = 0;
  std::string first;  ///< Where the first of them is.
};
using Remarks = std::vector<Remark>;

/// Counts one more of a kind.
inline void tally(Remarks& remarks, std::string_view what, std::string_view place) {
  const auto found = std::ranges::find(remarks, what, &Remark::what);
  if (found == remarks.end()) {
    remarks.push_back({std::string(what), 1, std::string(place)});
  } else {
    ++found->count;
  }
}

/// "rows left out for lack of a target: 12, such as t.csv:5"
inline std::string to_string(const Remark& remark) {
  return remark.what + ": " + std::to_string(remark.count) +
         (remark.count > 1 ? ", such as " : ", ") + remark.first;
}

}  // namespace tutti
#pragma GCC visibility pop

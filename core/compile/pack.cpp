#include "core/compile/pack.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tutti {
namespace {

/// Ranges of the arena, in order. Adjacent ones are merged.
class Ranges {
 public:
  void add(int64_t begin, int64_t end) {
    const auto from = std::ranges::lower_bound(all_, begin, {}, &Range::end);
    const auto to = std::ranges::upper_bound(all_, end, {}, &Range::begin);
    if (from == to) {
      all_.insert(from, {begin, end});
    } else {
      *from = {std::min(begin, from->begin), std::max(end, to[-1].end)};
      all_.erase(from + 1, to);
    }
  }

  /// The lowest offset from `offset` on at which `bytes` overlap none of them.
  int64_t gap(int64_t offset, int64_t bytes) const {
    auto next = std::ranges::upper_bound(all_, offset, {}, &Range::end);
    for (; next != all_.end() && next->begin < offset + bytes; ++next) offset = next->end;
    return offset;
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;
  };

  std::vector<Range> all_;
};

/// Which memory is in use when: a segment tree over the nodes of a program. An unrolled recurrence
/// keeps tens of thousands of buffers alive at once, too many to compare each with each.
class Occupancy {
 public:
  explicit Occupancy(unsigned nodes) : nodes_(std::bit_ceil(nodes)), periods_(size_t{2} * nodes_) {}

  int64_t place(const Lifetime& buffer) {
    covered_.clear();
    touched_.clear();
    collect(buffer, 1, 0, static_cast<int>(nodes_));
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
      tried = offset;
      for (const Period* period : covered_) offset = period->ever.gap(offset, buffer.bytes);
      for (const Period* period : touched_) offset = period->throughout.gap(offset, buffer.bytes);
    }
    for (Period* period : covered_) period->throughout.add(offset, offset + buffer.bytes);
    for (Period* period : covered_) period->ever.add(offset, offset + buffer.bytes);
    for (Period* period : touched_) period->ever.add(offset, offset + buffer.bytes);
    return offset;
  }

 private:
  /// Neither holds the buffers that are alive throughout the enclosing period.
  struct Period {
    Ranges throughout;
    Ranges ever;
  };

  void collect(const Lifetime& buffer, size_t period, int begin, int end) {
    if (end <= buffer.first || begin > buffer.last) return;
    if (buffer.first <= begin && end - 1 <= buffer.last) {
      covered_.push_back(&periods_[period]);
      return;
    }
    touched_.push_back(&periods_[period]);
    collect(buffer, 2 * period, begin, std::midpoint(begin, end));
    collect(buffer, 2 * period + 1, std::midpoint(begin, end), end);
  }

  unsigned nodes_;
  std::vector<Period> periods_;  ///< The halves of period i are 2i and 2i + 1.
  std::vector<Period*> covered_;
  std::vector<Period*> touched_;
};

}  // namespace

std::vector<int64_t> pack(std::span<const Lifetime> buffers) {
  if (buffers.empty()) return {};
  std::vector<size_t> by_size(buffers.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::stable_sort(by_size, std::greater{}, [&](size_t i) { return buffers[i].bytes; });

  Occupancy occupancy(std::ranges::max(buffers, {}, &Lifetime::last).last + 1);
  std::vector<int64_t> offsets(buffers.size());
  for (const size_t i : by_size) {
    if (buffers[i].bytes > 0) offsets[i] = occupancy.place(buffers[i]);
  }
  return offsets;
}

}  // namespace tutti

#pragma once

// One membership of an elastic job: its replica groups in the order of their ranks, and how they
// share the batch.

#include <compare>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace tutti {

/// What a group's heartbeat says that it awaits, while the wait is for other groups.
inline constexpr std::string_view kOtherGroups = "an exchange with other groups";

struct GroupShare {
  static constexpr int kFullWeight = 64;

  int ranks = 1;
  int weight = kFullWeight;  ///< Of each of its ranks, in sharing out the batch.

  auto operator<=>(const GroupShare&) const = default;
};

/// As one of the groups sees it.
struct GroupLayout {
  std::vector<GroupShare> groups;
  int own = 0;

  int size() const { return static_cast<int>(groups.size()); }
  int first_rank(int group) const;
  int ranks() const { return first_rank(size()); }
  GroupLayout without(int group) const;
  /// Each rank's samples of a batch, which are at least one. Nothing stands for equal shares.
  std::vector<int64_t> shares(int64_t batch_size) const;
};

struct Roll {
  GroupLayout layout;
  std::vector<int> newcomers;  ///< The groups that have yet to get the job's state.
  int64_t most_samples = 0;    ///< In a micro-batch that fits every rank.
  bool has_writer = false;     ///< Whether rank 0 may write to the run folder.
  bool stops = false;          ///< Whether the job is to save and end.

  /// The group that gives the newcomers their state.
  int source() const;
  bool is_newcomer() const;
};

/// The weights at which groups would finish their shares together, given how many samples a second
/// each gets through. Nothing if that would not shorten a step by a tenth.
std::optional<std::vector<int>> balanced_weights(const std::vector<GroupShare>& groups,
                                                 const std::vector<double>& speeds);

}  // namespace tutti

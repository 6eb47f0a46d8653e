// The groups of an elastic job are threads here, with a real coordinator on loopback. Their mesh is
// in memory, so that a group can die after any one message.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <climits>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>
#include <tuple>

#include "dist/collectives.h"
#include "dist/elastic/coordinator.h"
#include "dist/elastic/replica_group.h"
#include "dist/elastic/world.h"
#include "dist/interfaces.h"
#include "tests/dist/unobserved.h"

namespace tutti {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::Le;

struct PostOffice {
  std::mutex mutex;
  std::condition_variable changed;
  /// By the endpoints of the sender and the receiver, and the channel.
  std::map<std::tuple<std::string, std::string, uint64_t>, std::deque<std::vector<std::byte>>>
      boxes;
  int meshes = 0;
};

PostOffice& post() {
  static PostOffice office;
  return office;
}

/// How many more messages this thread's group sends before it dies.
thread_local int messages_to_live = INT_MAX;

/// A group that has run out of messages only falls silent here, and its thread then dies.
class MemoryMesh final : public Mesh {
 public:
  explicit MemoryMesh(int size) : size_(size) {
    const std::scoped_lock lock(post().mutex);
    name_ = std::to_string(post().meshes++);
  }

  std::vector<std::string> endpoints() const override {
    return {static_cast<size_t>(size_), name_};
  }
  bool connect(const std::vector<std::string>& endpoints) override {
    peers_ = endpoints;
    return true;
  }
  bool exchange(uint64_t channel, Messages sends, Messages receives) override {
    std::unique_lock lock(post().mutex);
    if (is_interrupted_) return false;
    for (const auto& [peer, data, bytes] : sends) {
      if (--lives_ < 0) return false;
      post().boxes[{name_, peers_[peer], channel}].emplace_back(data, data + bytes);
      post().changed.notify_all();
    }
    for (const auto& [peer, data, bytes] : receives) {
      auto& box = post().boxes[{peers_[peer], name_, channel}];
      post().changed.wait(lock, [&] { return !box.empty() || is_interrupted_; });
      if (box.empty()) return false;
      std::ranges::copy(box.front(), data);
      box.pop_front();
    }
    return true;
  }
  void interrupt() override {
    const std::scoped_lock lock(post().mutex);
    is_interrupted_ = true;
    post().changed.notify_all();
  }

 private:
  int size_;
  int& lives_ = messages_to_live;
  std::string name_;
  std::vector<std::string> peers_;
  bool is_interrupted_ = false;
};

Mesh* make_memory_mesh(const char* /*address*/, int /*own*/, int size, double /*seconds*/) {
  return new MemoryMesh(size);
}

constexpr int kSteps = 3;
constexpr float kFoundersMark = 0.5;

/// Each step records the sum of 2^group over the groups that took part in it, after the founder's
/// mark. Returns that record, or nothing if the group has died.
std::vector<double> take_part(const Contact& contact, int lifetime) {
  messages_to_live = lifetime;
  const std::unique_ptr<Communicator> alone = single_process();
  ReplicaGroup group(*alone, contact, "build", make_memory_mesh, 0);
  const Variable record("record", {DType::float32, {kSteps + 1}});
  const std::span sums = record.data().elements<float>();
  Standing standing{group.welcome().founds, true, false, 1, INT64_MAX, {{"fact", "same"}}};
  if (standing.has_state) sums[0] = kFoundersMark;
  while (messages_to_live >= 0) {
    try {
      const Roll roll = group.regroup(standing, [] { return false; });
      standing.facts.clear();
      const ElasticWorld world(group, roll.layout, *alone, cpu_backend());
      group.copy_to_newcomers(roll, {record});
      if (!group.commit()) continue;
      standing.has_state = true;
      group.report_training(0, 0);
      const Tensor own = Tensor::from<float>({1}, {static_cast<float>(1 << group.welcome().group)});
      for (float& sum : sums) {
        if (sum == 0)
          sum = all_reduce(world.host_topology().world(), own).wait().elements<float>()[0];
      }
      if (messages_to_live < 0) break;
      return record.data().values();
    } catch (const RanksLost&) {
      continue;
    }
  }
  return {};
}

/// The records of three groups, of which one dies after so many messages.
std::vector<std::vector<double>> records_with_death(int victim, int lifetime) {
  constexpr int kGroups = 3;
  Coordinator::Plan plan{.contact = {{"127.0.0.1"}, 0, new_token()},
                         .build = "build",
                         .silence_seconds = 60,
                         .hang_seconds = 60,
                         .start_seconds = 60};
  for (int number = 0; number < kGroups; ++number) plan.seats.push_back({number, {0}, {1}});
  Unobserved observer;
  Coordinator coordinator(plan, observer);
  std::vector<std::vector<double>> records(kGroups);
  std::atomic<int> ended = 0;
  std::vector<std::jthread> threads;
  for (int number = 0; number < kGroups; ++number) {
    Contact contact = coordinator.contact();
    contact.token = coordinator.reserve(number, "");
    threads.emplace_back([&, contact, number] {
      records[number] = take_part(contact, number == victim ? lifetime : INT_MAX);
      ++ended;
    });
  }
  while (ended < kGroups) coordinator.serve();
  return records;
}

TEST(ElasticCommit, SurvivorsAgreeOnEveryStepAfterWhicheverMessageAGroupDies) {
  // Two votes on the newcomers' state, and for each step two terms and two votes.
  for (int lifetime = 0; lifetime < 2 + (4 * kSteps); ++lifetime) {
    const auto records = records_with_death(1, lifetime);
    EXPECT_EQ(records[0], records[2]) << lifetime;
    EXPECT_TRUE(records[1].empty());
    const auto with_victim = static_cast<int>(std::ranges::count(records[0], 7));
    EXPECT_EQ(records[0][0], kFoundersMark);
    EXPECT_EQ(with_victim + std::ranges::count(records[0], 5), kSteps) << lifetime;
    // A step counts once the victim has voted on it, and not before all have had its term.
    EXPECT_THAT(with_victim, AllOf(Ge(std::max(lifetime - 2, 0) / 4), Le(lifetime / 4)))
        << lifetime;
  }
}

TEST(Addresses, OnlyThoseThatTheInternetDoesNotRouteArePrivate) {
  for (const char* address :
       {"127.0.0.1", "10.0.0.0", "10.255.255.255", "172.16.0.1", "172.31.255.255", "192.168.3.4",
        "100.64.0.1", "100.127.255.255", "169.254.1.1"})
    EXPECT_TRUE(is_private_address(address)) << address;
  for (const char* address :
       {"9.255.255.255", "11.0.0.0", "172.15.255.255", "172.32.0.0", "192.169.0.0",
        "100.63.255.255", "100.128.0.0", "203.0.113.7", "0.0.0.0", "", "10.0.0", "host"})
    EXPECT_FALSE(is_private_address(address)) << address;
}

TEST(GroupShares, FollowTheWeightsAndLeaveEachRankASample) {
  EXPECT_THAT((GroupLayout{{{2, 64}, {1, 32}}}.shares(100)), ElementsAre(40, 40, 20));
  EXPECT_THAT((GroupLayout{{{1, 64}, {2, 1}}}.shares(8)), ElementsAre(6, 1, 1));
  EXPECT_THAT((GroupLayout{{{2, 1}, {1, 64}}}.shares(8)), ElementsAre(1, 1, 6));
  EXPECT_TRUE((GroupLayout{{{3, 64}, {1, 64}}}.shares(100).empty()));
  for (int64_t batch = 6; batch < 200; ++batch) {
    const std::vector<int64_t> shares = GroupLayout{{{2, 7}, {1, 64}, {3, 30}}}.shares(batch);
    EXPECT_EQ(std::reduce(shares.begin(), shares.end()), batch);
  }
}

TEST(GroupShares, AreBalancedOnlyWhereThatShortensAStep) {
  EXPECT_THAT(balanced_weights({{2}, {1}}, {200, 25}).value(), ElementsAre(64, 16));
  EXPECT_EQ(balanced_weights({{2}, {1}}, {200, 95}), std::nullopt);
  EXPECT_EQ(balanced_weights({{2, 64}, {1, 16}}, {200, 25}), std::nullopt);
}

}  // namespace
}  // namespace tutti

#include "dist/health/roster.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tutti {
namespace {

using testing::HasSubstr;

/// Ranks 0 to 2 have waited since time 0, and were heard just now.
Roster waiting_for_rank_3(const Pulse& its_pulse, double its_last_word, double now) {
  Roster roster({{"node01"}, {"node01"}, {"node02"}, {"node07"}}, 0);
  for (const double time : {0.0, now}) {
    for (int rank = 0; rank < 3; ++rank)
      roster.hear(rank, {1841, Activity::computing, "bucket 2", 1}, time);
  }
  for (const double time : {0.0, its_last_word}) roster.hear(3, its_pulse, time);
  return roster;
}

TEST(Roster, NamesASilentRankAndWhoWaitsForIt) {
  const Roster roster = waiting_for_rank_3({1841, Activity::loading, "", 1}, 0, 30);
  EXPECT_FALSE(roster.silence(31, 30));
  const Failure failure = roster.silence(20, 30).value();
  EXPECT_EQ(failure.message,
            "rank 3 (node07) has been silent for 30 s, so it is frozen or cut off; last seen at "
            "step 1841, loading data. Ranks 0-2 wait in bucket 2.");
  EXPECT_EQ(failure.host, "node07");
}

TEST(Roster, BlamesATimeoutOnTheRankThatIsNotWaiting) {
  const Roster roster = waiting_for_rank_3({1841, Activity::loading, "", 1}, 600, 600);
  EXPECT_FALSE(roster.silence(20, 600));
  EXPECT_THAT(roster.explain(0, {"timed out"}, 600).message,
              HasSubstr("rank 3 (node07) has been stuck for 600 s at step 1841, loading data."));
}

TEST(Roster, BlamesNoHostWhenAllWait) {
  const Failure failure = waiting_for_rank_3({1841, Activity::computing, "bucket 2", 1}, 600, 600)
                              .explain(1, {"timed out"}, 600);
  EXPECT_EQ(failure.message, "rank 1 (node01): timed out");
  EXPECT_EQ(failure.host, "");
}

TEST(Roster, LeavesAloneARankThatMovesOrHasAnExcuse) {
  Roster roster = waiting_for_rank_3({1841, Activity::loading, "", 1}, 600, 600);
  EXPECT_FALSE(roster.excuses_delay());
  roster.hear(3, {1841, Activity::compiling, "", 2}, 600);
  EXPECT_FALSE(roster.standstill(20, 600));
  EXPECT_TRUE(roster.excuses_delay());
}

TEST(Roster, BlamesNoHostWhenSeveralFallSilentTogether) {
  Roster roster({{"a"}, {"b"}, {"c"}}, 0);
  roster.hear(0, {}, 21);
  roster.hear(2, {}, 1.5);
  const Failure failure = roster.silence(20, 21).value();
  EXPECT_THAT(failure.message, HasSubstr("The same goes for rank 2."));
  EXPECT_EQ(failure.host, "");
}

}  // namespace
}  // namespace tutti

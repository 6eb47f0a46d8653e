#include "dist/health/failure_detector.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tutti {
namespace {

using testing::HasSubstr;

/// Ranks 0 to 2 have waited since time 0, and were heard just now.
FailureDetector waiting_for_rank_3(const Heartbeat& its_heartbeat, double its_last_word,
                                   double now) {
  FailureDetector detector({{"node01"}, {"node01"}, {"node02"}, {"node07"}}, 0);
  for (const double time : {0.0, now}) {
    for (int rank = 0; rank < 3; ++rank)
      detector.hear(rank, {1841, Activity::computing, "bucket 2", 1}, time);
  }
  for (const double time : {0.0, its_last_word}) detector.hear(3, its_heartbeat, time);
  return detector;
}

TEST(FailureDetector, NamesASilentRankAndWhoWaitsForIt) {
  const FailureDetector detector = waiting_for_rank_3({1841, Activity::loading, "", 1}, 0, 30);
  EXPECT_FALSE(detector.silence(31, 30));
  const Failure failure = detector.silence(20, 30).value();
  EXPECT_EQ(failure.message,
            "rank 3 (node07) has been silent for 30 s, so it is frozen or cut off; last seen at "
            "step 1841, loading data. Ranks 0-2 wait in bucket 2.");
  EXPECT_EQ(failure.host, "node07");
}

TEST(FailureDetector, BlamesATimeoutOnTheRankThatIsNotWaiting) {
  const FailureDetector detector = waiting_for_rank_3({1841, Activity::loading, "", 1}, 600, 600);
  EXPECT_FALSE(detector.silence(20, 600));
  EXPECT_THAT(detector.explain(0, {"timed out"}, 600).message,
              HasSubstr("rank 3 (node07) has been stuck for 600 s at step 1841, loading data."));
}

TEST(FailureDetector, BlamesNoHostWhenAllWait) {
  const Failure failure = waiting_for_rank_3({1841, Activity::computing, "bucket 2", 1}, 600, 600)
                              .explain(1, {"timed out"}, 600);
  EXPECT_EQ(failure.message, "rank 1 (node01): timed out");
  EXPECT_EQ(failure.host, "");
}

TEST(FailureDetector, LeavesAloneARankThatMovesOrHasAnExcuse) {
  FailureDetector detector = waiting_for_rank_3({1841, Activity::loading, "", 1}, 600, 600);
  EXPECT_FALSE(detector.excuses_delay());
  detector.hear(3, {1841, Activity::compiling, "", 2}, 600);
  EXPECT_FALSE(detector.standstill(20, 600));
  EXPECT_TRUE(detector.excuses_delay());
}

TEST(FailureDetector, BlamesNoHostWhenSeveralFallSilentTogether) {
  FailureDetector detector({{"a"}, {"b"}, {"c"}}, 0);
  detector.hear(0, {}, 21);
  detector.hear(2, {}, 1.5);
  const Failure failure = detector.silence(20, 21).value();
  EXPECT_THAT(failure.message, HasSubstr("The same goes for rank 2."));
  EXPECT_EQ(failure.host, "");
}

}  // namespace
}  // namespace tutti

#pragma once

// How other processes reach a running job: through rank 0's end of the health channel, or the
// coordinator of an elastic job. Every connection begins with a greeting that has a token.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// Whoever has the token can end the job, so keep it private.
struct Contact {
  std::vector<std::string> addresses;
  uint16_t port = 0;
  std::string token;

  /// "TOKEN PORT ADDRESS..." on one line.
  std::string text() const;
  static Contact parse(const std::string& text);
};

std::string new_token();

struct Greeting {
  /// In the place of a rank, it asks for a report.
  static constexpr int kAsker = -1;

  std::string token;
  int rank = 0;

  std::string serialize() const;
  /// Bytes that are no greeting give one without a token.
  static Greeting parse(std::string_view bytes);
  /// A constant-time comparison.
  bool has_token(std::string_view expected) const;
};

/// One line of `tutti status`.
struct RankReport {
  std::string host;
  int64_t process = 0;
  int64_t step = 0;
  std::string state;
  std::optional<int> group;  ///< In an elastic job.
};
/// In the order of the ranks.
using JobReport = std::vector<RankReport>;

/// The answer to an asker.
std::string serialize(const JobReport& report);
/// Nothing if the job does not answer.
std::optional<JobReport> ask_for_report(const Contact& contact);

}  // namespace tutti

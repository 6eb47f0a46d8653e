#pragma once

// A record of what the process spends its time on. While one is being made, programs time each
// kernel by itself, so a device neither replays captures nor runs ahead of the host.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// A time interval, and what it was spent on.
struct Span {
  enum class Kind : uint8_t {
    step,     ///< Holds all the spans of the next kind.
    work,     ///< What the training thread did or waited for. These do not overlap.
    flight,   ///< A collective, from its start until it has been awaited.
    loading,  ///< What one of the loader's threads did.
  };

  Kind kind = Kind::work;
  std::string name;    ///< "conv (winograd)"
  std::string path;    ///< The module.
  std::string detail;  ///< The operands' shapes.
  int64_t flops = 0;
  int64_t bytes = 0;  ///< Of the operands and results, each counted once.
  double start = 0;   ///< In seconds since `start_profile`.
  double seconds = 0;
};

void start_profile();
bool is_profiling();
/// Returns the spans, in the order in which they ended.
std::vector<Span> stop_profile();

/// Records its scope as a span of the profile, if one is being made. Any thread may use it.
class Timed {
 public:
  explicit Timed(Span span);
  Timed(Span::Kind kind, std::string_view name);
  ~Timed();
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  std::optional<Span> span_;
};

}  // namespace tutti

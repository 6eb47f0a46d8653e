#pragma once

// How the ranks fail together, so that an error is shown once and every rank ends cleanly.

#include <functional>
#include <map>
#include <string>

#include "core/base/error.h"
#include "dist/communicator.h"

namespace tutti {

enum class ExitStatus : uint8_t { done = 0, failed = 1, bad_input = 2, stopped = 75 };

/// An error that every rank throws at the same point.
class JobError : public Error {
 public:
  JobError(const std::string& message, ExitStatus status) : Error(message), status_(status) {}

  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

ExitStatus exit_status_of(const std::exception& error);

/// Does work that sends nothing, on every rank. If it throws on any, all throw the lowest such
/// rank's error as a `JobError`, which names that rank unless it is rank 0.
void together(Communicator& communicator, const std::function<void()>& work);

using Facts = std::map<std::string, std::string>;

/// One indented line for each key whose values differ, up to a screenful; nothing if all agree.
std::string differences(const Facts& a, std::string_view a_place, const Facts& b,
                        std::string_view b_place);

/// Broadcasts rank 0's facts.
Facts broadcast_facts(Communicator& communicator, const Facts& facts);

/// Throws a `JobError` that shows the differences, unless every rank gives the same facts.
void require_agreement(Communicator& communicator, const Facts& facts);

}  // namespace tutti

#pragma once

// For tests that run the coordinator of an elastic job.

#include "dist/elastic/coordinator.h"

namespace tutti {

struct Unobserved final : Coordinator::Observer {
  void joined(const GroupName& /*group*/, int64_t /*step*/) override {}
  void left(const GroupName& /*group*/, int64_t /*step*/, const std::string& /*reason*/) override {}
  void refused(const std::string& /*address*/, const std::string& /*reason*/) override {}
  void waits(int64_t /*step*/, const std::string& /*awaited*/) override {}
  void rebalanced(const std::string& /*shares*/) override {}
  void resumed(int64_t /*step*/, double /*lost_seconds*/) override {}
  void vacated(int /*seat*/, bool /*is_dropped*/) override {}
};

}  // namespace tutti

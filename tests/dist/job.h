#pragma once

#include "dist/communicator.h"

namespace tutti {

/// The ranks that run these tests together. Every rank runs every test, so a test must not return
/// early, as `ASSERT_*` does, while collectives are still to come.
Communicator& job();

}  // namespace tutti

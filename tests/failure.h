#pragma once

#include <functional>
#include <string>

#include "core/base/error.h"

namespace tutti {

/// The message of the error that an action throws. An error of another type fails the test.
template <typename Expected = InputError>
std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace tutti

#pragma once

// tutti's exceptions. The class tells a caller whether running again can help.

#include <cstddef>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace tutti {

/// Everything that tutti throws. A message says where, what, and how to mend it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The arguments, the config or the data are at fault, so running again cannot help.
class InputError : public Error {
 public:
  using Error::Error;
};

/// One sample is at fault, and the others may be fine. `data.on_error` says what follows.
class BadSample : public InputError {
 public:
  using InputError::InputError;
};

/// A disk or the network failed, so running again may help.
class IoError : public Error {
 public:
  using Error::Error;
};

/// A device has too little memory for one allocation.
class OutOfMemoryError : public Error {
 public:
  OutOfMemoryError(const std::string& message, size_t needed, size_t free)
      : Error(message), needed_bytes(needed), free_bytes(free) {}

  size_t needed_bytes;
  size_t free_bytes;
};

}  // namespace tutti
#pragma GCC visibility pop

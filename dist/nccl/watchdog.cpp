#include "dist/nccl/watchdog.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"

namespace tutti {
namespace {

constexpr std::chrono::milliseconds kInspectionPeriod{50};
/// Further sites share the last flag, which costs only their names.
constexpr int kSites = 1024;
/// The watchdog's mark on a raised flag. If it finds the mark again, the stream has not moved.
constexpr int32_t kSeen = -1;

}  // namespace

void Alarm::raise(const std::string& message) {
  std::call_once(once_, [&] {
    message_ = message;
    is_raised_ = true;
  });
}

void Alarm::check() const {
  if (is_raised_) throw IoError(message_);
}

template <typename Call>
void Watchdog::complete(std::string_view action, const Call& call) {
  const std::scoped_lock lock(mutex_);
  alarm_.check();
  try {
    const Clock::time_point start = Clock::now();
    call();
    while (!group_->is_ready()) {
      if (Clock::now() - start > timeout_) alarm_.raise(timeout_message(action));
      alarm_.check();
      std::this_thread::yield();
    }
  } catch (const Error& error) {
    alarm_.raise(fmt::format("{}: {}", action, error.what()));
    alarm_.check();
  }
}

Watchdog::Watchdog(std::unique_ptr<NcclGroup> group, std::string who, Seconds timeout, Alarm& alarm,
                   Backend& backend)
    : who_(std::move(who)),
      alarm_(alarm),
      flags_(kSites, backend),
      group_(std::move(group)),
      timeout_(timeout) {
  complete("starting NCCL", [] {});
  thread_ = std::thread([this] { watch(); });
}

Watchdog::~Watchdog() {
  try {
    if (std::uncaught_exceptions() == 0) complete("leaving NCCL", [this] { group_->finalize(); });
  } catch (const Error& error) {
    alarm_.raise(error.what());
  }
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  ending_.notify_one();
  thread_.join();
}

void Watchdog::enqueue(const Transfer& transfer, Stream& stream, Seconds timeout) {
  int site = 0;
  {
    const std::scoped_lock lock(mutex_);
    timeout_ = timeout;
    site = site_of(transfer);
  }
  flags_.set(site, StreamFlags::raised, stream);
  complete(name_of(transfer.collective), [&] { group_->enqueue(transfer, stream); });
  flags_.set(site, StreamFlags::lowered, stream);
}

int Watchdog::site_of(const Transfer& transfer) {
  const auto known = std::ranges::find_if(sites_, [&](const Site& site) {
    return site.collective == transfer.collective && site.purpose == transfer.purpose;
  });
  const auto index = static_cast<int>(known - sites_.begin());
  if (known == sites_.end() && index < kSites) {
    sites_.push_back({transfer.collective, std::string(transfer.purpose)});
  }
  return std::min(index, kSites - 1);
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  while (!ending_.wait_for(lock, kInspectionPeriod,
                           [this] { return is_ending_ || alarm_.is_raised(); })) {
    inspect();
  }
  // The abort may wait for the main thread to unwind, which must not find the mutex taken.
  const std::unique_ptr<NcclGroup> ended = std::move(group_);
  lock.unlock();
}

void Watchdog::inspect() {
  try {
    group_->is_ready();
  } catch (const Error& error) {
    alarm_.raise(error.what());
  }
  for (int i = 0; i < std::ssize(sites_); ++i) {
    Site& site = sites_[i];
    int32_t found = StreamFlags::raised;
    if (flags_[i].compare_exchange_strong(found, kSeen)) {
      site.entered = Clock::now();
    } else if (found == kSeen && Clock::now() - site.entered > timeout_) {
      alarm_.raise(timeout_message(
          fmt::format("{}{}", name_of(site.collective),
                      site.purpose.empty() ? "" : fmt::format(" in '{}'", site.purpose))));
    }
  }
}

std::string Watchdog::timeout_message(std::string_view action) const {
  return fmt::format(
      "{}: {} has waited for the other ranks for {:g} s; if that is slowness and not a hang, raise "
      "sync.timeout",
      action, who_, timeout_.count());
}

}  // namespace tutti

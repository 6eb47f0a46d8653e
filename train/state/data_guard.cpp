#include "train/state/data_guard.h"

#include <fmt/core.h>
#include "core/base/error.h"

namespace tutti {
namespace {

constexpr const char* kRecordName = "data.train";

/// Null for a run that has none.
std::shared_ptr<const Index> read_record(const RunFolder& folder) {
  if (!exists(folder.data_checksums())) return nullptr;
  return Indexes(Indexes::Duty::await, map_file(folder.data_checksums()).view()).find(kRecordName);
}

}  // namespace

DataGuard::DataGuard(RunFolder folder, const Pipeline& training, const Pipeline* evaluation,
                     bool resumes)
    : folder_(std::move(folder)),
      training_(training.dataset().files(), resumes ? read_record(folder_).get() : nullptr),
      evaluation_(evaluation != nullptr ? evaluation->dataset().files() : FileList(), nullptr) {
  if (!training_.change()) return;
  throw InputError(
      fmt::format("{} holds a run that was trained on other data: {}. Restore the content of "
                  "data.train to resume it, or set another 'output'",
                  folder_.path().string(), *training_.change()));
}

void DataGuard::require_unchanged() {
  for (FileWatch* watch : {&training_, &evaluation_}) {
    watch->look_again();
    if (!watch->change()) continue;
    throw InputError(
        fmt::format("the data has changed during the run: {}; restore it and run the same command "
                    "again, or set another 'output'",
                    *watch->change()));
  }
}

void DataGuard::write_record() {
  Indexes record;
  record.get(kRecordName, [] { return 0; }, [this] { return training_.record(); });
  write_file_atomically(folder_.data_checksums(), record.serialize());
}

}  // namespace tutti

#include "train/state/data_guard.h"

#include <fmt/core.h>
#include "core/base/error.h"

namespace tutti {
namespace {

constexpr const char* kTrainingRecord = "data.train";
constexpr const char* kEvaluationRecord = "data.eval";

/// Null for a run that has none.
std::shared_ptr<const Index> read_record(const RunFolder& folder, const char* name) {
  if (!exists(folder.data_checksums())) return nullptr;
  return Indexes(Indexes::Duty::await, map_file(folder.data_checksums()).view()).find(name);
}

}  // namespace

bool has_edited_evaluation(const RunFolder& folder, const Pipeline& evaluation) {
  const std::shared_ptr<const Index> record = read_record(folder, kEvaluationRecord);
  return record && FileWatch(evaluation.dataset().files(), record.get()).change();
}

DataGuard::DataGuard(RunFolder folder, const Pipeline& training, const Pipeline* evaluation,
                     bool resumes)
    : folder_(std::move(folder)),
      training_(training.dataset().files(),
                resumes ? read_record(folder_, kTrainingRecord).get() : nullptr),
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
  record.get(kTrainingRecord, [] { return 0; }, [this] { return training_.record(); });
  record.get(kEvaluationRecord, [] { return 0; }, [this] { return evaluation_.record(); });
  write_file_atomically(folder_.data_checksums(), record.serialize());
}

}  // namespace tutti

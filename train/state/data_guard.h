#pragma once

// Stops a run whose data changes under it, so that no checkpoint has learnt from both versions.

#include "io/data/pipeline.h"
#include "io/data/sources/file_watch.h"
#include "io/run/run_folder.h"

namespace tutti {

/// The key of the training set's fingerprint in a job's identity.
inline constexpr const char* kTrainingContent = "the content of data.train";

/// Whether a file of the evaluation set is not as the folder's record has it.
bool has_edited_evaluation(const RunFolder& folder, const Pipeline& evaluation);

class DataGuard {
 public:
  /// If the run `resumes`, this throws an `InputError` for a file of the training set that is not
  /// as the folder's record has it. The pipelines must outlive this.
  DataGuard(RunFolder folder, const Pipeline& training, const Pipeline* evaluation, bool resumes);

  /// Throws an `InputError` that names a file which has changed since the start.
  void require_unchanged();
  /// Writes what is known of the files to the run folder.
  void write_record();

 private:
  RunFolder folder_;
  FileWatch training_;
  FileWatch evaluation_;
};

}  // namespace tutti

#pragma once

// The settings that are passed to a shell or to another program as they are, such as `slurm.setup`.
// People put keys and passwords into them, so they stay out of all that a run has to show.

#include "core/options/setting.h"
#include "io/files/file.h"

namespace tutti {

/// A config without those settings. It need not be resolved.
Setting without_secrets(const Setting& config);

/// Who may read a file that needs them: its owner alone, if a resolved config has set any.
Access access_for(const Setting& config);

}  // namespace tutti

#pragma once

#include "io/data/dataset.h"

namespace tutti {

/// `lines`: short texts with a label each, as bytes that are padded with zeros.
void add_lines_format(Registry<Dataset>& formats);

}  // namespace tutti

#pragma once

// The HTML output of `tutti report`.

#include "launch/experiments/run_view.h"

namespace tutti {

/// One HTML page, which loads nothing. Its script only sorts, smooths and highlights.
std::string report_page(const std::vector<RunView>& runs);

}  // namespace tutti

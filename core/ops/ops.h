#pragma once

// All the functions on tensors. A negative axis counts from the end. Shapes broadcast as NumPy's
// do, but element types never change by themselves: use `cast`.

#include "core/ops/activations.h"
#include "core/ops/arrangement.h"
#include "core/ops/attention.h"
#include "core/ops/convolution.h"
#include "core/ops/creation.h"
#include "core/ops/dropout.h"
#include "core/ops/elementwise.h"
#include "core/ops/matmul.h"
#include "core/ops/normalization.h"
#include "core/ops/recurrence.h"
#include "core/ops/reductions.h"

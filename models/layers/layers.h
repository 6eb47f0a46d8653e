#pragma once

// Layers compute, name their state and initialise it as PyTorch's of the same name do.

#include "models/layers/attention.h"
#include "models/layers/containers.h"
#include "models/layers/linear.h"
#include "models/layers/normalization.h"
#include "models/layers/recurrent.h"
#include "models/layers/stateless.h"

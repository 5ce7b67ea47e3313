// Compiles the file of csrc/lists that SELL_LIST names, for GPUs.
#include "steps/sweep.cuh"
// The list needs sweep.cuh.
#include SELL_LIST

static const sell::Listed listed(sell::list_kernels);

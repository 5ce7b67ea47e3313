// Compiles the file of csrc/lists that SELL_LIST names, for CPU threads.
#include "host.hpp"
// The kernel files need host.hpp.
#include "sweep.hpp"
// And the list needs sweep.hpp.
#include SELL_LIST

static const sell::Listed listed(sell::list_kernels);

// The CPU's products, which are compiled once for each instruction set.
#pragma once

#include <string>
#include <vector>

#include "kernel.hpp"

namespace sell::cpu {

Catalog product_kernels();

// Those that this processor runs, the fastest first.
std::vector<std::string> instruction_sets();

}  // namespace sell::cpu

// The parts of the module's catalog. Each is compiled on its own.
#pragma once

#include <string>
#include <vector>

#include "kernel.hpp"

namespace sell::cpu {

Catalog conversion_kernels();
Catalog product_kernels();
Catalog step_kernels();

// Those of the products that this processor runs, the fastest first.
std::vector<std::string> instruction_sets();

}  // namespace sell::cpu

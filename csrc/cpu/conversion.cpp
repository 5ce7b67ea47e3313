// The kernels that are written with for_each, on CPU threads.
#include "host.hpp"
// The kernel files need host.hpp.
#include "catalog.hpp"
#include "catalogs.hpp"

sell::Catalog sell::cpu::conversion_kernels() { return portable_kernels(); }

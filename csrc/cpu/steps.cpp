// The vector operations and the solvers' steps, on CPU threads.
#include "catalogs.hpp"
#include "host.hpp"
// The kernel files need host.hpp.
#include "sweep.hpp"
// And this one needs sweep.hpp.
#include "steps.hpp"

sell::Catalog sell::cpu::step_kernels() {
  Catalog kernels;
  add_steps(kernels);
  return kernels;
}

// The kernels of the eigensolvers, of `svds` and of `expm_multiply`.
#include "core/noise.cuh"
#include "listing.hpp"
#include "spectra/block_lanczos.cuh"
#include "spectra/lanczos.cuh"
#include "spectra/panels.cuh"

namespace sell {

static void list_kernels(Catalog& kernels) {
#define SELL_ADD_TYPED(T)            \
  SELL_ADD(inner_products, T);       \
  SELL_ADD(recombine, T, false);     \
  SELL_ADD(recombine, T, true);      \
  SELL_ADD(gram_schmidt_weights, T); \
  SELL_ADD(block_gram_schmidt_weights, T);
  SELL_FOR_EACH_TYPE(SELL_ADD_TYPED)
  SELL_ADD(add_parts, float64);
  SELL_ADD(add_parts, complex128);
  SELL_ADD(conjugate_in_place, complex64);
  SELL_ADD(conjugate_in_place, complex128);
  SELL_ADD(fill_with_noise, float32);
  SELL_ADD(fill_with_noise, float64);
}

}  // namespace sell

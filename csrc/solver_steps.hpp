// The solvers' steps that run both on one vector and on a block of columns.
#pragma once

#include "listing.hpp"
#include "solvers/bicgstab.cuh"
#include "solvers/cg.cuh"
#include "solvers/gmres.cuh"
#include "solvers/lsmr.cuh"
#include "solvers/minres.cuh"
#include "steps/vector_steps.cuh"

// A list defines SELL_STEP(S, T), which adds its own kernel for one step and one type.
#define SELL_DOUBLE(S)  \
  SELL_STEP(S, float64) \
  SELL_STEP(S, complex128)
#define SELL_ALL(S)       \
  SELL_STEP(S, float32)   \
  SELL_STEP(S, complex64) \
  SELL_DOUBLE(S)

// clang-format off
#define SELL_SOLVER_STEPS                                                                  \
  SELL_ALL(SquaresByClass) SELL_ALL(Start)                                                 \
  SELL_ALL(CgRho) SELL_ALL(CgAlpha) SELL_ALL(CgResidual) SELL_ALL(CgAdvance)               \
  SELL_ALL(BicgstabBegin) SELL_ALL(BicgstabDirection) SELL_ALL(BicgstabAlpha)              \
  SELL_ALL(BicgstabHalf) SELL_ALL(BicgstabOmega) SELL_ALL(BicgstabUpdate)                  \
  SELL_ALL(MinresBeta) SELL_ALL(MinresFirst) SELL_ALL(MinresAlpha) SELL_ALL(MinresLanczos) \
  SELL_ALL(MinresUpdate)                                                                   \
  SELL_ALL(GmresNorm) SELL_ALL(GmresNormalise) SELL_ALL(GmresProject)                      \
  SELL_ALL(GmresOrthogonalise) SELL_ALL(GmresAccumulate)                                   \
  SELL_DOUBLE(BidiagonalLeft) SELL_DOUBLE(LsmrRight) SELL_DOUBLE(LsmrUpdate)
// clang-format on

cmake_minimum_required(VERSION 3.24)
project(sellgpu LANGUAGES CXX)

set(SELLGPU_CUDA auto CACHE STRING "Build the CUDA module: auto, on or off")
option(SELLGPU_WERROR "Treat compiler warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SELLGPU_WERROR})

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc sellgpu/_kernels)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas>")

function(add_extension name)
  pybind11_add_module(${name} NO_EXTRAS ${ARGN})
  install(TARGETS ${name} LIBRARY DESTINATION .)
endfunction()

# Compiles a source with those definitions, as a job of its own.
function(add_part module name source)
  add_library(${name} OBJECT ${source})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                           CUDA_VISIBILITY_PRESET hidden)
  target_compile_definitions(${name} PRIVATE ${ARGN})
  target_link_libraries(${module} PRIVATE ${name})
endfunction()

# Gives a module the kernels that every back end has.
function(add_lists module source)
  file(GLOB lists CONFIGURE_DEPENDS csrc/lists/*.hpp)
  foreach(list IN LISTS lists)
    cmake_path(GET list STEM name)
    add_part(${module} ${name}${module} ${source} SELL_LIST="lists/${name}.hpp")
  endforeach()
endfunction()

# The CPU product for one instruction set; product.cpp asks the processor for these same flags.
function(add_instruction_set name)
  add_part(_cpu ${name} csrc/cpu/tiles.cpp SELL_SIMD=${name})
  target_compile_options(${name} PRIVATE -ffp-contract=fast ${ARGN})
endfunction()

add_extension(_cpu csrc/cpu/module.cpp csrc/cpu/product.cpp csrc/cpu/threads.cpp)
add_lists(_cpu csrc/cpu/list.cpp)
target_link_libraries(_cpu PRIVATE Threads::Threads)
add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mbmi2)
  add_instruction_set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mbmi2)
endif()

# It loads CUDA's driver at run time, so it builds everywhere.
add_extension(_driver csrc/driver/module.cpp)
target_link_libraries(_driver PRIVATE ${CMAKE_DL_LIBS})

if(NOT SELLGPU_CUDA MATCHES "^(auto|on|off)$")
  message(FATAL_ERROR "SELLGPU_CUDA must be auto, on or off, not '${SELLGPU_CUDA}'")
elseif(SELLGPU_CUDA STREQUAL "off")
  return()
endif()

include(CheckLanguage)
# This check would take a mistake in CUDAARCHS for a missing nvcc.
set(asked "$ENV{CUDAARCHS}")
unset(ENV{CUDAARCHS})
check_language(CUDA)
set(ENV{CUDAARCHS} "${asked}")
if(CMAKE_CUDA_COMPILER)
  include(csrc/architectures.cmake)
  enable_language(CUDA)
endif()

if(NOT CMAKE_CUDA_COMPILER OR CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  if(SELLGPU_CUDA STREQUAL "on")
    message(FATAL_ERROR "SELLGPU_CUDA=on, but there is no nvcc 12 or later on PATH or in CUDACXX")
  endif()
  message(STATUS "sellgpu: there is no nvcc 12 or later, so GPUs will be served by the cupy back end")
  return()
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--threads=0;-Xfatbin=-compress-all>")
add_extension(_cuda csrc/cuda/module.cpp csrc/cuda/kernels.cu)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

add_lists(_cuda csrc/cuda/list.cu)
add_part(_cuda strips csrc/cuda/strips.cu)
foreach(blocky 2 4 8 16)
  add_part(_cuda products${blocky} csrc/cuda/products.cu SELL_BLOCKY=${blocky})
endforeach()

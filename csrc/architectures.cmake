# Sets CMAKE_CUDA_ARCHITECTURES: to what CUDAARCHS names, or else to the cards that are present, or
# else to all that sellgpu supports. There is no PTX, which a driver would compile for minutes.
cmake_minimum_required(VERSION 3.24)

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")
list(FILTER known INCLUDE REGEX "^(75|[89].|...)$")

set(chosen "$ENV{CUDAARCHS}")
if(DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(chosen "${CMAKE_CUDA_ARCHITECTURES}")
endif()

if(chosen MATCHES "^(native)?$")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE present RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
  set(chosen "")
  foreach(card IN LISTS present)
    string(REPLACE "." "" own ${card})
    # For a card that is newer than nvcc, the code of its generation's first may do.
    string(REGEX REPLACE "\\.." "0" generation ${card})
    if(NOT failed AND own IN_LIST known)
      list(APPEND chosen ${own})
    elseif(NOT failed AND generation IN_LIST known)
      list(APPEND chosen ${generation})
    endif()
  endforeach()
  if(NOT chosen)
    message(STATUS "sellgpu: no supported GPU is present, so this build serves them all. "
                   "CUDAARCHS=90, say, would build for one, and SELLGPU_CUDA=off for none")
    set(chosen all)
  endif()
endif()

if(chosen MATCHES "^all(-major)?$")
  set(chosen ${known})
  list(FILTER chosen INCLUDE REGEX "^(75|.+0)$")
endif()

# nvidia-smi writes 9.0 for 90, and people separate with commas or spaces too.
string(REGEX REPLACE "\\.|-real|-virtual" "" chosen "${chosen}")
string(REGEX MATCHALL "[^;, ]+" chosen "${chosen}")
foreach(architecture IN LISTS chosen)
  string(REGEX REPLACE "[af]$" "" number ${architecture})
  if(NOT number IN_LIST known)
    list(JOIN known ", " listed)
    message(FATAL_ERROR "CUDAARCHS has '${architecture}', but can name only native, all or ${listed}")
  endif()
endforeach()
list(REMOVE_DUPLICATES chosen)
list(SORT chosen COMPARE NATURAL)
list(JOIN chosen ", " listed)
message(STATUS "sellgpu: compiling for the GPU architectures ${listed}, at a few core-minutes each")
list(TRANSFORM chosen APPEND -real OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)

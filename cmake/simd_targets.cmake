# Chooses the SIMD targets for this processor family, and switches SIMD off where there is none.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(family_targets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(family_targets neon)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND family_targets sve)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL riscv64 AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  # The intrinsics exist only if -march names the vector extension, and not before GCC 14 or Clang 17.
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles("
    #if !defined(__riscv_v) || __riscv_v_intrinsic < 12000
    #error
    #endif
    int main() {}" LASTBIT_HAVE_RVV)
  set(family_targets "")
  if(LASTBIT_HAVE_RVV)
    set(family_targets rvv)
  endif()
else()
  set(family_targets "")
endif()
set(LASTBIT_SIMD_TARGETS "${family_targets}" CACHE STRING "The SIMD targets to build")

if(NOT LASTBIT_SIMD_TARGETS)
  set(LASTBIT_SIMD OFF)
endif()

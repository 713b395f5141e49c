# Chooses the SIMD targets for this processor family, and switches SIMD off where there is none.
# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR knows neither -m32 nor CMAKE_OSX_ARCHITECTURES.
if(LASTBIT_SIMD AND CMAKE_OSX_ARCHITECTURES MATCHES ";")
  message(FATAL_ERROR "CMAKE_OSX_ARCHITECTURES: expected one, got ${CMAKE_OSX_ARCHITECTURES}. "
                      "Each has its own SIMD kernels: build them apart and join the results with lipo.")
endif()
include(CheckCXXSymbolExists)
if(LASTBIT_SIMD)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_symbol_exists(__x86_64__ "" LASTBIT_IS_X86_64)
  check_cxx_symbol_exists(__aarch64__ "" LASTBIT_IS_AARCH64)
  unset(CMAKE_REQUIRED_QUIET)
endif()

if(LASTBIT_IS_X86_64)
  set(family_targets avx2)
  # macOS hides AVX-512 until its first use, and older versions lose its masks in a signal handler.
  if(NOT APPLE)
    list(APPEND family_targets avx512)
  endif()
elseif(LASTBIT_IS_AARCH64)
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

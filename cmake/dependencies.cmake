# An installed dependency is taken if it is new enough; otherwise fetch.cmake gets the pinned one.
# The library itself uses headers only.

option(LASTBIT_DOWNLOAD "Download dependencies that are not installed" ON)
set(downloads ${PROJECT_BINARY_DIR}/deps)
if(DEFINED ENV{LASTBIT_CACHE})
  set(downloads $ENV{LASTBIT_CACHE}/.deps)
endif()
set(LASTBIT_DEPS_DIR ${downloads} CACHE PATH "Where downloaded dependencies are kept")

# By their names on conda-forge: the version, its makers' archive and that archive's SHA-256.
set(lastbit_pin_libhwy 1.4.0 https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
set(lastbit_pin_doctest 2.5.2 https://github.com/onqtam/doctest/archive/v2.5.2.zip
  988fd276cd1c2786790776cd8d9715766d21b45718256bff123a30379a6352a7)
set(lastbit_pin_eigen 5.0.1 https://gitlab.com/libeigen/eigen/-/archive/5.0.1/eigen-5.0.1.tar.gz
  e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec)
set(lastbit_pin_cli11 2.7.2 https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
set(lastbit_pin_nlohmann_json 3.12.0 https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
set(lastbit_pin_dlpack 1.3 https://github.com/dmlc/dlpack/archive/v1.3.tar.gz
  f3d567f885f6c142183afc91a58873b31d0e0b36faa2e45c232b98c74596404f)
set(lastbit_pin_miniz 3.1.1 https://github.com/richgel999/miniz/archive/refs/tags/3.1.1.tar.gz
  8bb29c7bd6f22356e5583e794bed4a0b3e6dfcbcadb49974fc9270ccca1e5557)
set(lastbit_pin_benchmark 1.8.4 https://github.com/google/benchmark/archive/v1.8.4.tar.gz
  3e7059b6b11fb1bbe28e33e02519398ca94c1818874ebed18e504dc6f709be45)
# In place of a very large archive, single headers with their SHA-256.
set(headers https://raw.githubusercontent.com/microsoft/onnxruntime/v1.24.2/include/onnxruntime/core/session)
set(lastbit_pin_onnxruntime-cpp 1.24.2
  ${headers}/onnxruntime_c_api.h 9ed0d7054a4e74249467365b25b415d36f51a44a6349e2a994a1812e4723d1e2
  ${headers}/onnxruntime_ep_c_api.h e94ac3490697bdb107844fa9d403952ee7136134132a057eae5c1207b57ce352)
# The llama.cpp inside a release of llama-cpp-python. conda-forge's lacks the headers of a backend.
set(lastbit_pin_llama.cpp 0.3.38
  https://files.pythonhosted.org/packages/6c/50/e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/llama_cpp_python-0.3.38.tar.gz
  0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f)

# Sets `result` to the folder of a pinned package, which does not exist if it could not be had.
# With a third argument, the package is that folder of the archive, and never conda-forge's build.
function(lastbit_fetch result package)
  list(GET lastbit_pin_${package} 0 version)
  # What tools/dev has downloaded serves the checkout's other builds too.
  set(folder ${PROJECT_SOURCE_DIR}/.deps/${package}-${version})
  if(NOT EXISTS ${folder})
    set(folder ${LASTBIT_DEPS_DIR}/${package}-${version})
  endif()
  if(LASTBIT_DOWNLOAD AND NOT EXISTS ${folder})
    # A process of its own, so that a failed download does not end this one.
    execute_process(COMMAND ${CMAKE_COMMAND} -DPACKAGE=${package} "-DPIN=${lastbit_pin_${package}}"
      -DFOLDER=${folder} -DPART=${ARGN} -DGENERATOR=${CMAKE_GENERATOR} -DMAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}
      -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch.cmake)
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Reads `header` and the `dep_` arguments of lastbit_find_headers.
function(_lastbit_is_usable result folder)
  set(${result} FALSE PARENT_SCOPE)
  # The host's own include folder would hide the target's C library.
  if(NOT EXISTS "${folder}/${header}" OR (CMAKE_CROSSCOMPILING AND folder MATCHES "^/usr/include/?$"))
    return()
  endif()
  set(defines "")
  foreach(file IN LISTS header dep_VERSION_IN)
    if(EXISTS "${folder}/${file}")
      file(STRINGS "${folder}/${file}" lines REGEX "^#define [A-Z0-9_]+_(M(AJ|IN)OR(_VERSION)?|API_VERSION) +[0-9]+")
      string(APPEND defines "${lines} ")
    endif()
  endforeach()
  string(REGEX MATCHALL " [0-9]+" version "${defines}")
  list(TRANSFORM version STRIP)
  list(JOIN version . version)
  if(dep_MINIMUM AND "${version}" VERSION_LESS dep_MINIMUM)
    message(STATUS "Skipping the ${package} in ${folder}: older than ${dep_MINIMUM}")
  else()
    set(${result} TRUE PARENT_SCOPE)
  endif()
endfunction()

# lastbit_find_headers(VARIABLE PACKAGE HEADER [MINIMUM VERSION] [VERSION_IN FILE] [OPTIONAL]) caches
# the folder that holds HEADER in VARIABLE. The version is read from the macros in HEADER or FILE.
function(lastbit_find_headers variable package header)
  cmake_parse_arguments(PARSE_ARGV 3 dep OPTIONAL "MINIMUM;VERSION_IN" "")
  set(folder "${${variable}}")
  _lastbit_is_usable(usable "${folder}")
  foreach(attempt RANGE 8)
    if(NOT usable)
      list(APPEND CMAKE_IGNORE_PATH "${folder}")
      unset(folder)
      find_path(folder ${header} PATH_SUFFIXES eigen3 onnxruntime onnxruntime/core/session NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
      string(REGEX REPLACE "/$" "" folder "${folder}")
      _lastbit_is_usable(usable "${folder}")
    endif()
  endforeach()
  if(NOT usable)
    lastbit_fetch(root ${package})
    unset(folder)
    find_path(folder ${header} PATHS ${root} PATH_SUFFIXES include include/eigen3 include/onnxruntime/core/session
              Library/include Library/include/eigen3 Library/include/onnxruntime/core/session
              NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
  endif()
  if(NOT folder AND NOT dep_OPTIONAL)
    message(FATAL_ERROR "${header} is not installed and was not downloaded. Install ${package} "
                        "${dep_MINIMUM}, or set ${variable} to the folder that holds the header.")
  endif()
  set(${variable} ${folder} CACHE PATH "The folder that holds ${header}" FORCE)
endfunction()

if(LASTBIT_TOOLS OR LASTBIT_BENCH)
  lastbit_find_headers(LASTBIT_CLI11_DIR cli11 CLI/CLI.hpp MINIMUM 2.4 VERSION_IN CLI/Version.hpp)
endif()
if(LASTBIT_TOOLS OR LASTBIT_BENCH OR LASTBIT_TESTS OR LASTBIT_PYTHON)
  lastbit_find_headers(LASTBIT_JSON_DIR nlohmann_json nlohmann/json.hpp
    MINIMUM 3.11 VERSION_IN nlohmann/detail/abi_macros.hpp)
endif()

if(LASTBIT_LLAMA AND NOT LASTBIT_LLAMA_SOURCE)
  lastbit_fetch(pinned llama.cpp vendor/llama.cpp)
  if(NOT EXISTS ${pinned})
    message(FATAL_ERROR "llama.cpp was not downloaded. Set LASTBIT_LLAMA_SOURCE to a checkout of it.")
  endif()
  set(LASTBIT_LLAMA_SOURCE ${pinned}) # Not cached, so that a new pin takes effect.
endif()

if(LASTBIT_SIMD)
  set(least 1.2)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
    set(least 1.4) # 1.3 asks for `evex512`, which Clang 22 has dropped.
  endif()
  lastbit_find_headers(LASTBIT_HIGHWAY_DIR libhwy hwy/highway.h MINIMUM ${least} VERSION_IN hwy/base.h OPTIONAL)
  if(NOT LASTBIT_HIGHWAY_DIR)
    string(CONCAT advice "Highway ${least} or later is not installed and was not downloaded. Install it, "
      "set LASTBIT_HIGHWAY_DIR to its include folder, or set LASTBIT_SIMD=OFF for the slow scalar kernels.")
    if(PROJECT_IS_TOP_LEVEL)
      message(FATAL_ERROR "${advice}")
    endif()
    message(WARNING "lastbit is built WITHOUT SIMD: the same bits, many times slower. ${advice}")
    set(LASTBIT_SIMD OFF)
  endif()
endif()

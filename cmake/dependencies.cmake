# An installed dependency is taken if it is new enough. Otherwise the pinned version comes from
# conda-forge, if micromamba is here, or from its makers. The library itself uses headers only.

option(LASTBIT_DOWNLOAD "Download dependencies that are not installed" ON)
set(LASTBIT_DEPS_DIR ${PROJECT_BINARY_DIR}/deps CACHE PATH "Where downloaded dependencies are kept")

# PACKAGE and VERSION are conda-forge's. The macros ...MAJOR and ...MINOR in VERSION_FILES must
# reach MINIMUM.
function(_lastbit_declare header)
  set_property(GLOBAL PROPERTY "lastbit_dependency_${header}" ${ARGN})
endfunction()

_lastbit_declare(hwy/highway.h PACKAGE libhwy VERSION 1.4.0
  MINIMUM 1.2 VERSION_FILES hwy/base.h hwy/highway.h
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c)
_lastbit_declare(doctest/doctest.h PACKAGE doctest VERSION 2.5.2
  MINIMUM 2.4 VERSION_FILES doctest/doctest.h
  URL https://github.com/onqtam/doctest/archive/v2.5.2.zip
  SHA256 988fd276cd1c2786790776cd8d9715766d21b45718256bff123a30379a6352a7)
_lastbit_declare(Eigen/Core PACKAGE eigen VERSION 5.0.1
  URL https://gitlab.com/libeigen/eigen/-/archive/5.0.1/eigen-5.0.1.tar.gz
  SHA256 e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec)
_lastbit_declare(CLI/CLI.hpp PACKAGE cli11 VERSION 2.7.2
  MINIMUM 2.4 VERSION_FILES CLI/Version.hpp
  URL https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  SHA256 46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
_lastbit_declare(nlohmann/json.hpp PACKAGE nlohmann_json VERSION 3.12.0
  MINIMUM 3.11 VERSION_FILES nlohmann/json.hpp nlohmann/detail/abi_macros.hpp
  URL https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  SHA256 4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)

# The helpers below read `header` and the `dep_` fields from lastbit_find_headers.

function(_lastbit_is_usable result folder)
  set(${result} FALSE PARENT_SCOPE)
  # The host's own include folder would hide the target's C library.
  if(NOT EXISTS "${folder}/${header}" OR (CMAKE_CROSSCOMPILING AND folder STREQUAL /usr/include))
    return()
  endif()
  set(defines "")
  foreach(file IN LISTS dep_VERSION_FILES)
    if(EXISTS "${folder}/${file}")
      file(STRINGS "${folder}/${file}" lines REGEX "^#define [A-Z0-9_]+_M(AJ|IN)OR +[0-9]+")
      string(APPEND defines "${lines} ")
    endif()
  endforeach()
  string(REGEX MATCH "MAJOR +([0-9]+)[^#]*#define [A-Z0-9_]+MINOR +([0-9]+)" _ "${defines}")
  if(dep_MINIMUM AND "${CMAKE_MATCH_1}.${CMAKE_MATCH_2}" VERSION_LESS dep_MINIMUM)
    message(STATUS "Skipping ${dep_PACKAGE} ${CMAKE_MATCH_1}.${CMAKE_MATCH_2} in ${folder}: older than ${dep_MINIMUM}")
  else()
    set(${result} TRUE PARENT_SCOPE)
  endif()
endfunction()

function(_lastbit_find_installed result)
  set(${result} "" PARENT_SCOPE)
  foreach(attempt RANGE 8)
    unset(lastbit_candidate)
    find_path(lastbit_candidate ${header} PATH_SUFFIXES eigen3 NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
    if(NOT lastbit_candidate)
      return()
    endif()
    string(REGEX REPLACE "/$" "" lastbit_candidate "${lastbit_candidate}")
    _lastbit_is_usable(usable "${lastbit_candidate}")
    if(usable)
      set(${result} "${lastbit_candidate}" PARENT_SCOPE)
      return()
    endif()
    list(APPEND CMAKE_IGNORE_PATH "${lastbit_candidate}")
  endforeach()
endfunction()

# Each route unpacks in `staging` and renames the include folder, so none leaves half of one.
function(_lastbit_keep_headers destination)
  foreach(folder IN LISTS ARGN)
    if(EXISTS "${folder}/${header}" AND NOT EXISTS "${destination}")
      file(RENAME "${folder}" "${destination}")
    endif()
  endforeach()
endfunction()

# Leaves nothing at `prefix` if it fails.
function(lastbit_install_from_conda_forge prefix package version)
  find_program(LASTBIT_MICROMAMBA micromamba HINTS ENV MAMBA_EXE NO_CMAKE_FIND_ROOT_PATH)
  if(NOT LASTBIT_MICROMAMBA)
    return()
  endif()
  message(STATUS "Getting ${package} ${version} from conda-forge")
  # micromamba reads its settings from the home folder, but fails if it cannot write there.
  foreach(home "$ENV{HOME}" ${LASTBIT_DEPS_DIR}/mamba)
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env "HOME=${home}"
              ${LASTBIT_MICROMAMBA} create --yes --no-deps --root-prefix ${LASTBIT_DEPS_DIR}/mamba
              --prefix ${prefix} --override-channels --channel conda-forge ${package}=${version}
      TIMEOUT 300 RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE log)
    if(NOT failed)
      return()
    endif()
    file(REMOVE_RECURSE ${prefix})
  endforeach()
  message(STATUS "micromamba failed: ${log}")
endfunction()

function(_lastbit_get_from_conda_forge destination staging)
  lastbit_install_from_conda_forge(${staging}/conda ${dep_PACKAGE} ${dep_VERSION})
  _lastbit_keep_headers(${destination} ${staging}/conda/include ${staging}/conda/include/eigen3)
endfunction()

# FetchContent would end the run on a failed download, where a consumer can go on without SIMD.
function(_lastbit_get_from_source destination staging)
  message(STATUS "Getting ${dep_URL}")
  file(DOWNLOAD ${dep_URL} ${staging}/archive STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 15 TIMEOUT 120)
  list(POP_FRONT status failed)
  if(failed)
    message(STATUS "The download failed: ${status}")
    return()
  endif()
  file(SHA256 ${staging}/archive digest)
  if(NOT digest STREQUAL dep_SHA256)
    message(STATUS "The download is not used: expected SHA-256 ${dep_SHA256}, got ${digest}")
    return()
  endif()
  file(ARCHIVE_EXTRACT INPUT ${staging}/archive DESTINATION ${staging}/source)
  file(GLOB root ${staging}/source/*)
  _lastbit_keep_headers(${destination} ${root}/include ${root})
endfunction()

function(_lastbit_download result)
  set(destination ${LASTBIT_DEPS_DIR}/${dep_PACKAGE}-${dep_VERSION})
  if(LASTBIT_DOWNLOAD AND NOT EXISTS ${destination})
    file(LOCK ${destination}.lock GUARD FUNCTION)
    foreach(route conda_forge source)
      file(REMOVE_RECURSE ${destination}.staging)
      if(NOT EXISTS ${destination})
        cmake_language(CALL _lastbit_get_from_${route} ${destination} ${destination}.staging)
      endif()
    endforeach()
    file(REMOVE_RECURSE ${destination}.staging)
  endif()
  set(${result} ${destination} PARENT_SCOPE)
endfunction()

# lastbit_find_headers(VARIABLE HEADER [OPTIONAL]) caches the folder that holds HEADER in VARIABLE.
function(lastbit_find_headers variable header)
  get_property(fields GLOBAL PROPERTY "lastbit_dependency_${header}")
  cmake_parse_arguments(dep "" "PACKAGE;VERSION;MINIMUM;URL;SHA256" VERSION_FILES ${fields})
  if(${variable})
    _lastbit_is_usable(usable "${${variable}}")
    if(usable)
      return()
    endif()
  endif()
  _lastbit_find_installed(folder)
  if(NOT folder AND dep_PACKAGE)
    # What tools/dev has downloaded serves the checkout's other builds too.
    set(folder ${PROJECT_SOURCE_DIR}/.deps/${dep_PACKAGE}-${dep_VERSION})
    if(NOT EXISTS ${folder})
      _lastbit_download(folder)
    endif()
  endif()
  if(EXISTS "${folder}/${header}")
    message(STATUS "Using ${header} in ${folder}")
  elseif("OPTIONAL" IN_LIST ARGN)
    set(folder ${variable}-NOTFOUND)
  else()
    message(FATAL_ERROR "${header} is not installed and was not downloaded. Install ${dep_PACKAGE} "
                        "${dep_MINIMUM}, or set ${variable} to the folder that holds the header.")
  endif()
  set(${variable} ${folder} CACHE PATH "The folder that holds ${header}" FORCE)
endfunction()

# Installs Google Benchmark if it is missing, and caches its place for find_package.
function(_lastbit_provide_benchmark)
  set(version 1.8.4)
  set(dep_URL https://github.com/google/benchmark/archive/v${version}.tar.gz)
  set(dep_SHA256 3e7059b6b11fb1bbe28e33e02519398ca94c1818874ebed18e504dc6f709be45)
  set(prefix ${LASTBIT_DEPS_DIR}/benchmark-${version})
  find_package(benchmark QUIET PATHS ${prefix})
  if(benchmark_FOUND OR NOT LASTBIT_DOWNLOAD OR CMAKE_CROSSCOMPILING)
    return()
  endif()
  file(REMOVE_RECURSE ${prefix} ${prefix}.staging)
  lastbit_install_from_conda_forge(${prefix} benchmark ${version})
  if(NOT EXISTS ${prefix})
    set(header CMakeLists.txt)
    _lastbit_get_from_source(${prefix}.staging/root ${prefix}.staging)
  endif()
  if(EXISTS ${prefix}.staging/root)
    execute_process(OUTPUT_QUIET COMMAND ${CMAKE_COMMAND} -S ${prefix}.staging/root -B ${prefix}.staging/build
      -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_PREFIX=${prefix}
      -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_POSITION_INDEPENDENT_CODE=ON
      -DBENCHMARK_ENABLE_TESTING=OFF -DBENCHMARK_ENABLE_WERROR=OFF)
    execute_process(OUTPUT_QUIET COMMAND ${CMAKE_COMMAND} --build ${prefix}.staging/build --target install)
  endif()
  file(REMOVE_RECURSE ${prefix}.staging)
  find_package(benchmark QUIET PATHS ${prefix})
endfunction()

if(LASTBIT_BENCH)
  _lastbit_provide_benchmark()
endif()

if(LASTBIT_SIMD)
  lastbit_find_headers(LASTBIT_HIGHWAY_DIR hwy/highway.h OPTIONAL)
  if(NOT LASTBIT_HIGHWAY_DIR)
    string(CONCAT advice "Highway 1.2 or later is not installed and was not downloaded. Install it, "
      "set LASTBIT_HIGHWAY_DIR to its include folder, or set LASTBIT_SIMD=OFF for the slow scalar kernels.")
    if(PROJECT_IS_TOP_LEVEL)
      message(FATAL_ERROR "${advice}")
    endif()
    message(WARNING "lastbit is built WITHOUT SIMD: the same bits, many times slower. ${advice}")
    set(LASTBIT_SIMD OFF)
  endif()
endif()

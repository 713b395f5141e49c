# The choice among installed and pinned dependencies, on stand-in headers in WORK, and their notices.
cmake_minimum_required(VERSION 3.21)
file(REMOVE_RECURSE ${WORK})

function(write_highway folder minor)
  file(WRITE ${folder}/hwy/highway.h "")
  file(WRITE ${folder}/hwy/base.h "#define HWY_MAJOR 1\n#define HWY_MINOR ${minor}\n")
endfunction()

function(check_choice expected CMAKE_CXX_COMPILER_ID CMAKE_CXX_COMPILER_VERSION)
  unset(LASTBIT_HIGHWAY_DIR CACHE)
  include(${SOURCE}/cmake/dependencies.cmake)
  string(REGEX REPLACE "/$" "" found ${LASTBIT_HIGHWAY_DIR})
  if(NOT found STREQUAL expected)
    message(FATAL_ERROR "${ARGV1} ${ARGV2}: expected the Highway in ${expected}, got ${found}")
  endif()
endfunction()

write_highway(${WORK}/installed 3)
write_highway(${WORK}/.deps/libhwy-1.4.0 4)
set(PROJECT_SOURCE_DIR ${WORK})
set(CMAKE_INCLUDE_PATH ${WORK}/installed)
set(LASTBIT_SIMD ON)
check_choice(${WORK}/installed GNU 12)
check_choice(${WORK}/installed Clang 21.1)
check_choice(${WORK}/.deps/libhwy-1.4.0 Clang 22.1)

# Without micromamba a package comes from its archive, if that has the pinned digest.
execute_process(COMMAND ${CMAKE_COMMAND} -E tar czf archive.tar.gz installed WORKING_DIRECTORY ${WORK})
file(SHA256 ${WORK}/archive.tar.gz digest)
string(SHA256 other_digest "")
foreach(pinned digest other_digest)
  execute_process(ERROR_QUIET COMMAND ${CMAKE_COMMAND} -DPACKAGE=libhwy -Dmicromamba=OFF
    "-DPIN=1.3;file://${WORK}/archive.tar.gz;${${pinned}}" -DFOLDER=${WORK}/${pinned}
    -DGENERATOR=${GENERATOR} -DMAKE_PROGRAM=${MAKE_PROGRAM} -P ${SOURCE}/cmake/fetch.cmake)
endforeach()
if(NOT EXISTS ${WORK}/digest/hwy/base.h OR EXISTS ${WORK}/other_digest)
  message(FATAL_ERROR "expected only the archive with the right digest to be unpacked in ${WORK}")
endif()

# Each dependency has its notice, unless nothing that is installed or packaged contains it.
file(STRINGS ${SOURCE}/cmake/dependencies.cmake pinned REGEX "^set\\(lastbit_pin_")
list(TRANSFORM pinned REPLACE "^set\\(lastbit_pin_([^ ]+).*" "\\1")
list(REMOVE_ITEM pinned benchmark doctest eigen llama.cpp)
file(READ ${SOURCE}/cmake/notices/README.txt index)
foreach(package nanobind robin_map ${pinned})
  file(READ ${SOURCE}/cmake/notices/${package}.txt notice)
  if(NOT notice MATCHES Copyright OR NOT index MATCHES "\n${package}.txt")
    message(FATAL_ERROR "expected the notice of ${package} in cmake/notices, and in its README.txt")
  endif()
endforeach()

# Puts PACKAGE into FOLDER: conda-forge's build if micromamba is here, else its makers' sources.
# PIN is as in dependencies.cmake, and PART may name a folder of the sources to take alone. FOLDER
# appears whole or not at all.
cmake_minimum_required(VERSION 3.21)
list(POP_FRONT PIN version url sha256)
file(LOCK ${FOLDER}.lock)
if(EXISTS ${FOLDER})
  return()
endif()
message(STATUS "Getting ${PACKAGE} ${version}")
set(staging ${FOLDER}.staging)
file(REMOVE_RECURSE ${staging})

set(failed TRUE)
find_program(micromamba micromamba HINTS ENV MAMBA_EXE)
# micromamba reads its settings from the home folder, but fails if it cannot write there.
foreach(home "$ENV{HOME}" ${staging}/root)
  if(micromamba AND failed AND NOT PART)
    file(REMOVE_RECURSE ${staging}/package)
    execute_process(
      COMMAND ${CMAKE_COMMAND} -E env "HOME=${home}" ${micromamba} create --yes --quiet --no-deps
              --root-prefix ${staging}/root --prefix ${staging}/package
              --override-channels --channel conda-forge ${PACKAGE}=${version}
      TIMEOUT 300 RESULT_VARIABLE failed OUTPUT_QUIET)
  endif()
endforeach()
if(failed AND url MATCHES "\\.h$")
  while(url)
    cmake_path(GET url FILENAME header)
    file(DOWNLOAD ${url} ${staging}/package/${header} EXPECTED_HASH SHA256=${sha256} INACTIVITY_TIMEOUT 15
      STATUS status)
    if(NOT status MATCHES "^0;")
      message(FATAL_ERROR "${url}: ${status}")
    endif()
    list(POP_FRONT PIN url sha256)
  endwhile()
elseif(failed)
  set(CMAKE_GENERATOR ${GENERATOR})
  set(CMAKE_MAKE_PROGRAM ${MAKE_PROGRAM})
  include(FetchContent)
  FetchContent_Populate(package QUIET URL ${url} URL_HASH SHA256=${sha256} INACTIVITY_TIMEOUT 15
    SOURCE_DIR ${staging}/package SUBBUILD_DIR ${staging}/work BINARY_DIR ${staging}/work)
endif()
# A submodule's .git file points nowhere, and would make its project configure again without end.
file(REMOVE ${staging}/package/${PART}/.git)
file(RENAME ${staging}/package/${PART} ${FOLDER})
file(REMOVE_RECURSE ${staging})

# macOS from another system, with Zig's Clang and linker (PyPI: ziglang). LASTBIT_MACOS_PROCESSOR is
# aarch64 or x86_64. A Mac itself needs no toolchain file.
set(LASTBIT_MACOS_PROCESSOR aarch64 CACHE STRING "aarch64 or x86_64")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES LASTBIT_MACOS_PROCESSOR)
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR ${LASTBIT_MACOS_PROCESSOR})

find_program(LASTBIT_ZIG NAMES zig python-zig REQUIRED)
# Zig would add UBSan to unoptimised files.
set(target --target=${LASTBIT_MACOS_PROCESSOR}-macos.13.0 -fno-sanitize=undefined)
set(CMAKE_C_COMPILER ${LASTBIT_ZIG} cc ${target})
set(CMAKE_CXX_COMPILER ${LASTBIT_ZIG} c++ ${target})
foreach(language C CXX)
  set(CMAKE_${language}_ARCHIVE_CREATE "\"${LASTBIT_ZIG}\" ar --format=darwin qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
endforeach()
set(CMAKE_INSTALL_NAME_TOOL false) # CMake insists on one. Nothing here calls it.
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
set(LASTBIT_OPENMP OFF CACHE BOOL "")

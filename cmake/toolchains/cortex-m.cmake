# Bare-metal Cortex-M. Debian: gcc-arm-none-eabi, libnewlib-arm-none-eabi and
# libstdc++-arm-none-eabi-dev (headers only: the library needs no C++ runtime).
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR arm)
set(LASTBIT_CORTEX_FLAGS "-mcpu=cortex-m4 -mfloat-abi=hard" CACHE STRING "The processor's flags")
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_CXX_COMPILER arm-none-eabi-g++)
set(CMAKE_C_FLAGS_INIT ${LASTBIT_CORTEX_FLAGS})
set(CMAKE_CXX_FLAGS_INIT "${LASTBIT_CORTEX_FLAGS} -Wno-psabi")
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

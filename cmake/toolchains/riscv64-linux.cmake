# 64-bit RISC-V Linux with the vector extension, whose intrinsics GCC 12 lacks.
# Debian: clang-19, g++-riscv64-linux-gnu (for its libraries and linker) and qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR riscv64)
set(LASTBIT_RISCV_ARCH rv64gcv CACHE STRING "The value of -march; rv64gc has no vectors")
set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET riscv64-linux-gnu)
  set(CMAKE_${language}_FLAGS_INIT -march=${LASTBIT_RISCV_ARCH})
endforeach()
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-riscv64 -L /usr/riscv64-linux-gnu)

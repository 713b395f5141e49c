# Bare-metal images of the consumer and the C examples, and of builds that the self-test must refuse.
cmake_minimum_required(VERSION 3.21)
project(cortex-m-images LANGUAGES C CXX)
enable_testing()

set(CMAKE_CROSSCOMPILING_EMULATOR
    qemu-system-arm -machine ${BOARD} -display none -serial none -monitor none -semihosting -kernel)
add_compile_options(-Wall -Wextra -Werror)
add_subdirectory(../../.. lastbit)
add_subdirectory(../consumer consumer)
add_subdirectory(../../../examples examples)
target_compile_definitions(replay PRIVATE ARENA_BYTES=524288)

# Linked by the C driver, which proves that no C++ runtime is needed.
function(make_image program)
  target_sources(${program} PRIVATE ${PROJECT_SOURCE_DIR}/startup.c)
  set_target_properties(${program} PROPERTIES LINKER_LANGUAGE C)
  target_link_options(${program} PRIVATE --specs=rdimon.specs
    LINKER:--wrap=main,--undefined=vectors,--section-start=.vectors=0)
endfunction()
foreach(program replay self_test streaming_decoder hybrid_layer)
  make_image(${program})
endforeach()

function(expect_refusal program message)
  add_executable(${program} ../consumer/self_test.c ${ARGN})
  target_link_libraries(${program} PRIVATE lastbit::lastbit)
  make_image(${program})
  add_test(NAME ${program} COMMAND ${program})
  set_tests_properties(${program} PROPERTIES PASS_REGULAR_EXPRESSION "self_test: ${message}: expected")
endfunction()

# Compiles one of the library's files with contraction; the linker prefers it to the archive's.
function(expect_refusal_if_contracted program source message)
  expect_refusal(${program} "${message}" ${lastbit_SOURCE_DIR}/core/src/${source})
  target_include_directories(${program} PRIVATE $<TARGET_PROPERTY:lastbit,INCLUDE_DIRECTORIES>)
  target_compile_definitions(${program} PRIVATE $<TARGET_PROPERTY:lastbit,COMPILE_DEFINITIONS>)
  target_compile_options(${program} PRIVATE -fno-exceptions -fno-math-errno -ffp-contract=fast)
endfunction()

if(LASTBIT_CORTEX_FLAGS MATCHES "float-abi=hard")
  expect_refusal_if_contracted(contracted self_test/arithmetic.cpp "arithmetic: .* not contracted")
  expect_refusal_if_contracted(contracted_kernel ops/mamba3_siso/reference.cpp "mamba3_siso: f32")
  separate_arguments(flags UNIX_COMMAND ${LASTBIT_CORTEX_FLAGS})
  add_test(NAME footprint COMMAND ${PROJECT_SOURCE_DIR}/footprint.py $<TARGET_FILE:lastbit> ${flags})
else()
  expect_refusal(flushing "arithmetic: subnormal results are not flushed" flushing_multiply.c)
  target_link_options(flushing PRIVATE LINKER:--wrap=__aeabi_fmul)
endif()

add_test(NAME symbols COMMAND ${PROJECT_SOURCE_DIR}/../symbols.py embedded $<TARGET_FILE:lastbit>)

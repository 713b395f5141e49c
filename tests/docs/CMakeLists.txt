find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND OR NOT TARGET lastbit_cli OR CMAKE_CROSSCOMPILING)
  return()
endif()

# How run_examples.py builds a C or C++ example against this build's library.
set(flags "-Wall -Wextra -Werror -Wno-unused -I'${PROJECT_SOURCE_DIR}/core/include'")
set(libraries "'$<TARGET_FILE:lastbit>' -Wl,-rpath,'$<TARGET_FILE_DIR:lastbit>' ${OpenMP_CXX_FLAGS}")
if(LASTBIT_CUDA)
  string(APPEND flags " -isystem '$<JOIN:${CUDAToolkit_INCLUDE_DIRS},' -isystem '>'")
  string(APPEND libraries " '$<TARGET_FILE:CUDA::cudart_static>' -ldl -lrt -pthread")
endif()
file(GENERATE OUTPUT toolchain.json CONTENT "{
  \"c\": \"'${CMAKE_C_COMPILER}' -std=c99 ${CMAKE_C_FLAGS} ${flags}\",
  \"cpp\": \"'${CMAKE_CXX_COMPILER}' -std=c++20 ${CMAKE_CXX_FLAGS} ${flags}\",
  \"libraries\": \"${libraries}\"
}\n")

set(python ${Python3_EXECUTABLE} -B)
add_test(NAME docs/links COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/links_test.py)
add_test(NAME docs/runner COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/run_examples_test.py ${PROJECT_BINARY_DIR})
if(TARGET lastbit-bench)
  add_test(NAME docs/examples
    COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/run_examples.py --build ${PROJECT_BINARY_DIR} --without-python)
endif()

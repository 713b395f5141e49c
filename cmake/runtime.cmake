# What a program must link besides the static library. CMake works that out only for consumers that
# enable C++ and find the same packages; a C project or a pkg-config user has to be told.

set(lastbit_cxx_runtime)
set(lastbit_thread_runtime)
if(hosted)
  set(lastbit_cxx_runtime ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_ITEM lastbit_cxx_runtime "" ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  list(REMOVE_DUPLICATES lastbit_cxx_runtime)
else()
  set(lastbit_cxx_runtime m) # For sqrtf, on a processor without that instruction.
endif()

if(lastbit_threads STREQUAL openmp)
  foreach(name IN LISTS OpenMP_CXX_LIB_NAMES)
    # Every compiler finds GCC's libraries by name; LLVM's lie where only Clang looks.
    if(name MATCHES "^(gomp|pthread)$")
      list(APPEND lastbit_thread_runtime ${name})
    else()
      list(APPEND lastbit_thread_runtime ${OpenMP_${name}_LIBRARY})
    endif()
  endforeach()
elseif(lastbit_threads STREQUAL pool AND NOT APPLE)
  set(lastbit_thread_runtime pthread) # The C library that links may be older than the one that built.
endif()

foreach(library IN LISTS lastbit_cxx_runtime)
  target_link_libraries(lastbit PRIVATE $<$<LINK_LANGUAGE:C>:${library}>)
endforeach()
foreach(library IN LISTS lastbit_thread_runtime)
  target_link_libraries(lastbit PRIVATE $<INSTALL_INTERFACE:${library}>)
endforeach()

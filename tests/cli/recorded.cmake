# The cases recorded on the GPU pass on every backend and target, with 1, 2 and 5 threads.

include(${CMAKE_CURRENT_LIST_DIR}/settings.cmake)
set(folder ${CMAKE_CURRENT_LIST_DIR}/../data/cases)
file(GLOB cases ${folder}/*.safetensors)
list(LENGTH cases count)
foreach(setting IN LISTS settings)
  foreach(threads 1 2 5)
    lastbit(check --quiet ${setting} --threads=${threads} ${folder})
    if(NOT output STREQUAL "${count} passed, 0 failed\n")
      message(FATAL_ERROR "${setting} --threads=${threads}: expected ${count} cases to pass, got ${output}")
    endif()
  endforeach()
endforeach()

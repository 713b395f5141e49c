# Parsing other libraries' headers is most of the time that a source takes, Highway's above all.
# lastbit_precompile(TARGET HEADER...) parses them once. An enclosing project's build is left alone.
function(lastbit_precompile target)
  if(NOT PROJECT_IS_TOP_LEVEL OR LASTBIT_EMBEDDED)
    return()
  endif()
  foreach(header algorithm bit cstring optional span ${ARGN})
    target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
  endforeach()
endfunction()

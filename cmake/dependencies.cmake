# Sets `variable` to the folder that holds `header`. Every dependency is used through its headers.
function(lastbit_find_headers variable header)
  find_path(${variable} ${header} PATH_SUFFIXES eigen3 NO_CMAKE_FIND_ROOT_PATH REQUIRED)
endfunction()

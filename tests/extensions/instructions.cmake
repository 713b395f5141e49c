# Checks that each variant of the byte dot product holds its extension's instruction, and no other.
# A variant is named by its value of `Extension`, in which 1 is `none`.
set(avx2 "1:" "2:vpdpbusd")
set(avx512 "1:" "3:vpdpbusd")
set(neon "1:" "4:sdot" "5:usdot")

execute_process(COMMAND ${OBJDUMP} -d ${OBJECT} OUTPUT_VARIABLE code COMMAND_ERROR_IS_FATAL ANY)
foreach(variant IN LISTS ${TARGET})
  string(REGEX MATCH "^[0-9]+" value ${variant})
  string(REGEX MATCH "sum_columnsILNS_9ExtensionE${value}E[^\n]*>:(\n[^\n]+)+" function "${code}")
  string(REGEX MATCHALL "vpdpbusd|u?sdot" found "${function}")
  list(REMOVE_DUPLICATES found)
  if(NOT function OR NOT variant STREQUAL "${value}:${found}")
    message(FATAL_ERROR "${TARGET}: expected the variant ${variant}, got '${found}' in '${function}'")
  endif()
  message("${TARGET}: variant ${variant}")
endforeach()

# Gives the scripts here `lastbit(...)`, which must succeed, and `settings`: the flags of every
# backend and target that this machine can run. LASTBIT is the command, with | between its words.

string(REPLACE "|" ";" command "${LASTBIT}")
function(lastbit)
  execute_process(COMMAND ${command} ${ARGN} RESULT_VARIABLE status OUTPUT_VARIABLE output ERROR_VARIABLE errors)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "lastbit ${ARGN}: status ${status}\n${output}${errors}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

lastbit(info --json)
set(settings --backend=scalar)
string(JSON targets GET "${output}" targets)
string(REGEX MATCHALL "[a-z0-9]+" targets "${targets}")
list(TRANSFORM targets PREPEND --target=)
list(APPEND settings ${targets})
string(JSON backends GET "${output}" backends)
if(backends MATCHES cuda)
  list(APPEND settings --backend=cuda)
endif()

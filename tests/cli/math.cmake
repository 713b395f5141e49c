# `lastbit math`: it passes, it names a function whose checksum is wrong, and it refuses bad input.
# LASTBIT is the command, with | between its words; WORK is a scratch folder.

string(REPLACE "|" ";" command "${LASTBIT}")

function(expect status pattern)
  execute_process(COMMAND ${command} math ${ARGN} RESULT_VARIABLE got OUTPUT_VARIABLE text ERROR_VARIABLE text)
  if(NOT got EQUAL status OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "lastbit math ${ARGN}: expected ${status} and '${pattern}', got ${got}:\n${text}")
  endif()
endfunction()

expect(0 "equals the recorded checksums.*16777216 inputs each: no difference" rcp_ftz --sample 1 --backend scalar)

# A sample of one is run 63.
file(READ ${CMAKE_CURRENT_LIST_DIR}/../../tools/command/cli/math_checksums.json checksums)
string(JSON checksums SET "${checksums}" rcp_ftz 63 "\"1\"")
file(WRITE ${WORK}/wrong.json "${checksums}")
set(wrong ex2_ftz rcp_ftz --sample 1 --threads 2 --checksums ${WORK}/wrong.json)
expect(1 "ex2_ftz +equals.*rcp_ftz +DIFFERS[^\n]*0x3F000000.*different in rcp_ftz\n" ${wrong})
expect(1 "\"differing\": ?\\[\"rcp_ftz\"\\].*\"differing_runs\": ?\\[63\\]" ${wrong} --json)

expect(2 "--sample: expected 1 to 256, got 0" --sample 0)
expect(2 "function: got 'tan', expected one of" tan)
expect(2 "expected one with recorded checksums" exp_portable --backend scalar)
file(WRITE ${WORK}/short.json "{\"rcp_ftz\": [\"0\"]}")
expect(2 "rcp_ftz: expected 256 sums, got 1" --checksums ${WORK}/short.json)
file(WRITE ${WORK}/decimal.json "{\"rcp_ftz\": [\"1.5\"]}")
expect(2 "expected a 64-bit sum in hex, got '1.5'" --checksums ${WORK}/decimal.json)

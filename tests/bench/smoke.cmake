# Runs BENCH as scripts do, and checks what they rely on. It asserts nothing about speed.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/expect.cmake)

set(positive "^[0-9.]*[1-9][0-9.]*(e-[0-9]+)?$")
set(fields op dtype math size backend threads seconds verified_values)
set(patterns "^gdn_gating$" "^(bf16|f16|f32)$" "^(cuda_fast|cuda_precise|portable)$" "^(cache|decode)$"
  "^(simd|scalar)$" "^2$" ${positive} ${positive})

bench(0 --json --filter gating --size cache,decode --threads 2 --time 0)
string(JSON count LENGTH "${out}")
expect("rows" ${count} "^11$")
foreach(row RANGE 10)
  foreach(field pattern IN ZIP_LISTS fields patterns)
    string(JSON ${field} GET "${out}" ${row} ${field})
    expect(${field} "${${field}}" "${pattern}")
  endforeach()
  string(JSON type TYPE "${out}" ${row} fraction_of_limit)
  expect("fraction_of_limit" "${size} ${type}" "^(cache NUMBER|decode NULL)$")
endforeach()

bench(0 --size cache,decode --dtype bf16 --time 0 --targets)
expect("the table" "${out}" "\ngated_delta_rule +cache +bf16.*\n[0-9]+ of [0-9]+ targets hold")

bench(0 --op residual --size decode --time 0)
if(out MATCHES "targets|MISSED|holds")
  message(FATAL_ERROR "the table: expected measurements alone, got '${out}'")
endif()

bench(0 --list --size large)
expect("--list" "${out}" "\ncausal_conv1d BDT large f32 portable\n")

bench(2 --filter no_such_operation)
expect("an empty selection" "${err}" "no row matches")
bench(2 --dtype f64)
expect("a bad dtype" "${err}" "--dtype.*f64")

# No bit of the generated suite ever changes: on any machine, backend or target, each file has its
# digest in suite.sha256. After adding a case to the suite, rewrite that list with
#   lastbit gen --suite -o suite && (cd suite && LC_ALL=C sha256sum *) > tests/cli/suite.sha256

include(${CMAKE_CURRENT_LIST_DIR}/settings.cmake)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/suite.sha256 expected)

# The first setting writes the suite. The others recompute it, which says where they differ.
list(POP_FRONT settings first)
file(REMOVE_RECURSE ${WORK})
lastbit(gen --suite ${first} -o ${WORK})
file(GLOB names RELATIVE ${WORK} ${WORK}/*)
foreach(name IN LISTS names)
  file(SHA256 ${WORK}/${name} digest)
  list(APPEND actual "${digest}  ${name}")
endforeach()
set(changed ${actual})
list(REMOVE_ITEM changed ${expected})
list(REMOVE_ITEM expected ${actual})
if(changed OR expected)
  list(JOIN changed "\n " changed)
  list(JOIN expected "\n " expected)
  message(FATAL_ERROR "The suite changed. Expected\n ${expected}\ngot\n ${changed}")
endif()

foreach(setting IN LISTS settings)
  lastbit(check --quiet ${setting} ${WORK})
  lastbit(check --quiet ${setting} --threads=3 ${WORK})
endforeach()

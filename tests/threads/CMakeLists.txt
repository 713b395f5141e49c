# These call the library's inside, which a shared build hides.
if(LASTBIT_THREADS AND NOT BUILD_SHARED_LIBS)
  lastbit_add_tests(claims_test.cpp quota_test.cpp team_test.cpp threads_test.cpp)
endif()

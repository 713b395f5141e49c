# These call the library's inside, which a shared build hides.
if(LASTBIT_THREADS AND NOT BUILD_SHARED_LIBS)
  lastbit_add_tests(threads_test.cpp)
endif()

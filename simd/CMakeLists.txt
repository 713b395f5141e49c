if(NOT LASTBIT_SIMD)
  return()
endif()

lastbit_find_headers(LASTBIT_HIGHWAY_DIR hwy/highway.h)
file(GLOB sources CONFIGURE_DEPENDS targets.cpp ops/*.cpp)
target_sources(lastbit PRIVATE ${sources})
target_include_directories(lastbit PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(lastbit SYSTEM PRIVATE ${LASTBIT_HIGHWAY_DIR})

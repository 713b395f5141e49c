find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

if(NOT TARGET lastbit_cases)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/command ${PROJECT_BINARY_DIR}/tools/command)
endif()

# NOMINSIZE: this code is most of the time of a small call.
nanobind_add_module(lastbit_python NOMINSIZE NB_SUPPRESS_WARNINGS STABLE_ABI
  src/arrays.cpp src/attention.cpp src/cases.cpp src/module.cpp src/options.cpp src/plan.cpp src/torch_threads.cpp)
target_link_libraries(lastbit_python PRIVATE lastbit_cases)
lastbit_find_headers(LASTBIT_DLPACK_DIR dlpack dlpack/dlpack.h MINIMUM 1.3)
target_include_directories(lastbit_python SYSTEM PRIVATE ${LASTBIT_DLPACK_DIR})
set_source_files_properties(src/cases.cpp src/module.cpp PROPERTIES COMPILE_OPTIONS -O1)
set(package ${CMAKE_CURRENT_BINARY_DIR}/lastbit)
set_target_properties(lastbit_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)

if(TARGET lastbit_onnxruntime)
  # In a folder apart, or what lists the package's modules would try to import it.
  set_target_properties(lastbit_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${package}/lib>)
  add_dependencies(lastbit_python lastbit_onnxruntime)
  if(SKBUILD)
    install(TARGETS lastbit_onnxruntime DESTINATION lastbit/lib COMPONENT python)
  endif()
endif()

if(SKBUILD)
  # The command lies in the package too, where it finds miniz; __main__.py starts it.
  set_target_properties(lastbit_python lastbit_cli PROPERTIES
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  install(TARGETS lastbit_python lastbit_cli DESTINATION lastbit COMPONENT python)
  lastbit_install_miniz(lastbit COMPONENT python)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/cmake/notices DESTINATION lastbit COMPONENT python)
else()
  # Links complete the package, so that PYTHONPATH=build/python imports it without an install.
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/lastbit lastbit/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/lastbit/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()

if(TARGET lastbit-bench-parts)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tools/bench/peers peers)
endif()

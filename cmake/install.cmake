# The library, its headers and the command line, with files for find_package and pkg-config. An
# installed tree can be moved.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lastbit)

install(TARGETS lastbit EXPORT lastbit-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET lastbit_onnxruntime)
  if(BUILD_SHARED_LIBS)
    set_property(TARGET lastbit_onnxruntime APPEND PROPERTY INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  endif()
  install(TARGETS lastbit_onnxruntime DESTINATION ${CMAKE_INSTALL_LIBDIR} OPTIONAL)
endif()
install(DIRECTORY core/include/lastbit TYPE INCLUDE)
install(DIRECTORY cmake/notices DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/lastbit)
install(EXPORT lastbit-targets NAMESPACE lastbit:: DESTINATION ${package_dir})

configure_file(cmake/lastbit-config.cmake.in lastbit-config.cmake @ONLY)
write_basic_package_version_file(lastbit-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lastbit-config.cmake ${PROJECT_BINARY_DIR}/lastbit-config-version.cmake
        DESTINATION ${package_dir})

if(TARGET lastbit_cli)
  # The command's own libraries get a folder apart, where they cannot hide the system's.
  lastbit_install_miniz(${CMAKE_INSTALL_LIBDIR}/lastbit)
  file(RELATIVE_PATH library_dir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(library_dir "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/${library_dir}")
  if(NOT CMAKE_CROSSCOMPILING OR BUILD_SHARED_LIBS)
    set_property(TARGET lastbit_cli APPEND PROPERTY INSTALL_RPATH ${library_dir} ${library_dir}/lastbit)
  endif()
  install(TARGETS lastbit_cli OPTIONAL)
endif()

set(runtime ${lastbit_thread_runtime} ${lastbit_cxx_runtime})
if(LASTBIT_CUDA)
  find_package(CUDAToolkit REQUIRED)
  get_target_property(cuda_runtime CUDA::cudart_static IMPORTED_LOCATION)
  list(PREPEND runtime ${cuda_runtime} ${CMAKE_DL_LIBS} rt pthread)
endif()
list(TRANSFORM runtime PREPEND -l REGEX "^[^/-]")
if(LASTBIT_EMBEDDED)
  list(APPEND runtime -Wl,--gc-sections)
endif()
list(JOIN runtime " " runtime)

# A static library's dependencies are public, so that plain `pkg-config --libs` is enough.
get_target_property(library_type lastbit TYPE)
if(library_type STREQUAL SHARED_LIBRARY)
  set(pc_cflags -DLASTBIT_SHARED)
else()
  set(pc_libs ${runtime})
endif()
file(RELATIVE_PATH pc_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
string(REGEX REPLACE "/$" "" pc_prefix ${pc_prefix})
configure_file(cmake/lastbit.pc.in lastbit.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lastbit.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

cmake_minimum_required(VERSION 3.22)

# Before a missing compiler can give a less helpful error.
cmake_host_system_information(RESULT processor QUERY OS_PLATFORM)
if(NOT CMAKE_HOST_SYSTEM_NAME STREQUAL "Linux" OR NOT processor STREQUAL "x86_64"
   OR NOT "${CMAKE_SYSTEM_PROCESSOR}" MATCHES "^(x86_64)?$")
  message(FATAL_ERROR "cushadow supports only Linux x86-64. On Windows, install it inside WSL2.")
endif()

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(cushadow VERSION ${version} LANGUAGES CXX)

set(CUSHADOW_ABSEIL_SOURCE "" CACHE PATH "Source tree of abseil, to build as position-independent code")
set(CUSHADOW_CUDA "/usr/local/cuda" CACHE PATH "A CUDA 13 toolkit: the headers of CUDA and CUPTI, and nvcc for the tests")
if(SKBUILD)
  include(cmake/under_pip.cmake)
endif()
option(CUSHADOW_TESTS "Offer the target 'tests'" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-ffunction-sections -fdata-sections)

if(CUSHADOW_ABSEIL_SOURCE)
  set(ABSL_PROPAGATE_CXX_STD ON)
  set(flags "${CMAKE_CXX_FLAGS}")
  # Older releases of abseil count on a header that newer compilers no longer include for them.
  string(APPEND CMAKE_CXX_FLAGS " -w -include cstdint")
  add_subdirectory("${CUSHADOW_ABSEIL_SOURCE}" abseil EXCLUDE_FROM_ALL)
  set(CMAKE_CXX_FLAGS "${flags}")
  include_directories(SYSTEM "${CUSHADOW_ABSEIL_SOURCE}")
else()
  find_package(absl REQUIRED)
endif()
find_path(JSON_INCLUDE nlohmann/json_fwd.hpp REQUIRED)
find_package(Threads REQUIRED)
find_library(UNWIND_LIBRARY libunwind.a REQUIRED)
find_path(UNWIND_INCLUDE libunwind.h REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)
find_library(ZSTD_LIBRARY libzstd.a REQUIRED)
find_library(LZ4_LIBRARY liblz4.a REQUIRED)
find_path(DWARF_INCLUDE elfutils/libdwfl.h REQUIRED)
foreach(name dw elf z bz2 lzma)
  find_library(STATIC_${name} lib${name}.a REQUIRED)
  list(APPEND DWARF_LIBRARIES ${STATIC_${name}})
endforeach()
find_path(CUDA_INCLUDE cuda.h PATHS "${CUSHADOW_CUDA}/include" NO_DEFAULT_PATH REQUIRED)
find_path(CUPTI_INCLUDE cupti_callbacks.h PATHS "${CUSHADOW_CUDA}" PATH_SUFFIXES include extras/CUPTI/include
          NO_DEFAULT_PATH REQUIRED)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
include_directories(src)
include_directories(SYSTEM "${CUDA_INCLUDE}" "${CUPTI_INCLUDE}" "${UNWIND_INCLUDE}" "${XXHASH_INCLUDE}"
                    "${JSON_INCLUDE}" "${DWARF_INCLUDE}")

# nvcc(OUTPUT SOURCE FLAG...)
function(nvcc output source)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} VERBATIM
    COMMAND ${CUSHADOW_CUDA}/bin/nvcc -std=c++17 ${ARGN} -L${CUSHADOW_CUDA}/lib -o ${output} ${source})
  set(nvcc_outputs ${nvcc_outputs} ${output} PARENT_SCOPE)
endfunction()

function(use_precompiled_headers)
  foreach(target ${ARGN})
    target_precompile_headers(${target} REUSE_FROM cushadow_base)
    # As they were compiled. A program would get -fPIE.
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${target} PRIVATE -fPIC)
  endforeach()
endfunction()

add_subdirectory(src)
install(TARGETS cushadow cushadow_preload cushadow_virtual RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(FILES include/cushadow.h DESTINATION include)

add_subdirectory(examples EXCLUDE_FROM_ALL)
add_subdirectory(benchmarks EXCLUDE_FROM_ALL)
if(CUSHADOW_TESTS)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()

# The libraries and the command. Their sources are in the folders at the top level.
set(top ${PROJECT_SOURCE_DIR})

# Each launch makes many calls into libc, and reads a few words of thread-local storage.
add_compile_options(-fno-plt -ftls-model=initial-exec)

# One library for each folder. Each may use only those listed before it.
function(add_folder name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${top}/${name}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/cpu/unwinder_[a-z0-9_]+[.]cc$")
  add_library(cushadow_${name} STATIC ${sources})
  target_link_libraries(cushadow_${name} PUBLIC ${ARGN})
endfunction()

add_folder(base absl::btree absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::statusor
           absl::str_format absl::strings Threads::Threads ${CMAKE_DL_LIBS} ${UNWIND_LIBRARY})
target_sources(cushadow_base PRIVATE ${top}/base/cpu/unwinder_${CMAKE_SYSTEM_PROCESSOR}.cc)
target_precompile_headers(cushadow_base PRIVATE ${top}/base/precompiled.h)
add_folder(report cushadow_base)
add_folder(shadow cushadow_report)
add_folder(sass cushadow_base ${ZSTD_LIBRARY} ${LZ4_LIBRARY})
add_folder(launch cushadow_sass cushadow_shadow)
set(probes ${PROJECT_BINARY_DIR}/probes.ptx)
add_custom_command(OUTPUT ${probes} DEPENDS ${top}/launch/values/probes.ptx VERBATIM
  COMMAND ${CMAKE_CXX_COMPILER} -E -P -undef -nostdinc -x c++ ${top}/launch/values/probes.ptx -o ${probes})
add_custom_target(probes DEPENDS ${probes})
add_dependencies(cushadow_launch probes)
set_source_files_properties(${top}/launch/values/probes.cc PROPERTIES OBJECT_DEPENDS ${probes}
                            COMPILE_DEFINITIONS CUSHADOW_PROBES_PTX="${probes}")
add_folder(cupti cushadow_launch)

# libstdc++ is linked in and hidden, or it would shadow the program's own, newer one. libgcc_s stays
# shared, since PyTorch's exceptions pass through our allocator hook.
set(self_contained -static-libstdc++ LINKER:--build-id LINKER:--gc-sections LINKER:--exclude-libs,ALL)

# A sanitizer's runtime calls dlsym as it starts, when no instrumented code can run yet.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set_source_files_properties(${top}/interpose/dlsym.cc ${top}/launch/driver/driver.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_OPTIONS "-fno-sanitize=all;-O2")
  list(REMOVE_ITEM self_contained -static-libstdc++)
endif()

file(GLOB preload_sources CONFIGURE_DEPENDS ${top}/frameworks/*.cc ${top}/interpose/*.cc)
set(exports ${top}/interpose/exports.map)
set(hot_code ${top}/interpose/hot_code.ld)
add_library(cushadow_preload SHARED ${preload_sources})
target_link_libraries(cushadow_preload PRIVATE cushadow_cupti)
target_link_options(cushadow_preload PRIVATE ${self_contained} LINKER:--version-script=${exports}
                    LINKER:--script=${hot_code} LINKER:-z,defs LINKER:-z,nodelete)
set_target_properties(cushadow_preload PROPERTIES OUTPUT_NAME cushadow LINK_DEPENDS "${exports};${hot_code}"
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(GLOB python_hooks CONFIGURE_DEPENDS ${top}/frameworks/*.py)
set_source_files_properties(${top}/frameworks/python_imports.cc PROPERTIES OBJECT_DEPENDS "${python_hooks}"
                            COMPILE_DEFINITIONS CUSHADOW_PYTHON_FOLDER="${top}/frameworks")

add_library(cushadow_virtual SHARED ${top}/interpose/virtual/exports.cc)
target_link_options(cushadow_virtual PRIVATE -nostdlib)
set_target_properties(cushadow_virtual PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS ${top}/cli/*.cc)
add_executable(cushadow ${cli_sources})
set(self_test ${top}/cli/self_test.ptx)
set_source_files_properties(${top}/cli/self_test.cc PROPERTIES OBJECT_DEPENDS ${self_test} SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(cushadow PRIVATE CUSHADOW_SELF_TEST_PTX="${self_test}")
target_compile_definitions(cushadow_report PUBLIC CUSHADOW_VERSION="${PROJECT_VERSION}")
target_link_libraries(cushadow PRIVATE cushadow_launch ${DWARF_LIBRARIES} ${ZSTD_LIBRARY})
target_link_options(cushadow PRIVATE ${self_contained})
set_target_properties(cushadow PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(users cushadow_report cushadow_shadow cushadow_sass cushadow_launch cushadow_cupti cushadow_preload cushadow)
use_precompiled_headers(${users})
compile_by_folder(cushadow_base ${users})
# The first two see every version of the driver's functions.
set_source_files_properties(${top}/interpose/bypass.cc ${top}/interpose/entry_points.cc ${top}/interpose/heap.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# GCC folds two inlined vectors' identical functions into one, and then warns of the other's size.
target_compile_options(cushadow_launch PUBLIC -Wno-array-bounds)

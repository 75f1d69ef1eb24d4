# Everything here is built by the target 'tests', into build/tests.
find_package(GTest REQUIRED)
set(here ${CMAKE_CURRENT_SOURCE_DIR})

set(kernels ${here}/kernels/kernels.cu)
set(two_architectures -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90)
nvcc(kernels.ptx ${kernels} -ptx -arch=sm_90)
foreach(architecture 80 86 89 90 100 120)
  nvcc(kernels_sm${architecture}.cubin ${kernels} -cubin -lineinfo -arch=sm_${architecture})
endforeach()
nvcc(values_sm90.cubin ${here}/kernels/values.cu -cubin -arch=sm_90)
nvcc(unoptimised_sm90.cubin ${here}/kernels/unoptimised.cu -cubin -G -arch=sm_90 -w)
nvcc(pipelines_sm90.cubin ${here}/kernels/pipelines.cu -cubin -lineinfo -arch=sm_90 -w)
foreach(architecture 80 90 120)
  nvcc(blocks_sm${architecture}.cubin ${here}/kernels/blocks.cu -cubin -lineinfo -arch=sm_${architecture})
endforeach()
set(CUSHADOW_NEWEST_CUDA ${CUSHADOW_CUDA} CACHE PATH "A toolkit that knows every supported architecture")
function(with_newest_cuda)
  set(CUSHADOW_CUDA ${CUSHADOW_NEWEST_CUDA})
  foreach(architecture 75 87 88 103 107 110 121)
    nvcc(kernels_sm${architecture}.cubin ${kernels} -cubin -lineinfo -arch=sm_${architecture} -w)
  endforeach()
  # Its unoptimised code has no scoreboards.
  foreach(name kernels blocks pipelines local_memory)
    nvcc(${name}_newest_debug.cubin ${here}/kernels/${name}.cu -cubin -G -arch=sm_90 -w)
  endforeach()
  nvcc(driver_words.fatbin ${here}/kernels/driver_words.cu -fatbin -arch=all --threads=2)
  foreach(variant 100a 100f 103a 103f 107a 107f 110a 110f 120a 120f 121a 121f)
    list(APPEND variants -gencode=arch=compute_${variant},code=sm_${variant})
  endforeach()
  nvcc(matrices.fatbin ${here}/kernels/matrices.cu -fatbin ${variants})
  nvcc(family.fatbin ${here}/kernels/portable.ptx -fatbin -gencode=arch=compute_100f,code=compute_100f
       -gencode=arch=compute_100,code=sm_100 -gencode=arch=compute_100a,code=sm_100a)
  set(nvcc_outputs ${nvcc_outputs} PARENT_SCOPE)
endfunction()
with_newest_cuda()
nvcc(kernels_plain.fatbin ${kernels} -fatbin ${two_architectures} --compress-mode=none)
nvcc(kernels_lz4.fatbin ${kernels} -fatbin ${two_architectures} -Xfatbin=-compress-all --compress-mode=speed)
nvcc(kernels_zstd.fatbin ${kernels} -fatbin ${two_architectures} -Xfatbin=-compress-all --compress-mode=size)
foreach(architecture 80 90 120)
  foreach(name callers callees)
    nvcc(${name}_sm${architecture}.cubin ${here}/kernels/${name}.cu -cubin -rdc=true -lineinfo -arch=sm_${architecture})
  endforeach()
  set(objects callers_sm${architecture}.cubin callees_sm${architecture}.cubin)
  add_custom_command(OUTPUT linked_sm${architecture}.cubin DEPENDS ${objects} VERBATIM
    COMMAND ${CUSHADOW_CUDA}/bin/nvlink -arch=sm_${architecture} --suppress-stack-size-warning ${objects}
            -o linked_sm${architecture}.cubin)
  list(APPEND nvcc_outputs linked_sm${architecture}.cubin)
endforeach()
foreach(mode speed size)
  nvcc(small_${mode}.fatbin ${here}/kernels/portable.ptx -fatbin -arch=sm_90 -Xfatbin=-compress-all --compress-mode=${mode})
endforeach()
nvcc(callers.ptx ${here}/kernels/callers.cu -ptx -rdc=true -arch=sm_90)
nvcc(portable.cubin ${here}/kernels/portable.ptx -cubin -arch=sm_90)
set(runtime ${here}/programs/runtime_overrun.cu)
nvcc(runtime_overrun ${runtime} -arch=sm_90 -g -O2)
nvcc(runtime_lifetimes ${here}/programs/runtime_lifetimes.cu -arch=sm_90)
nvcc(runtime_overrun_from_ptx ${runtime} --default-stream=per-thread)
add_custom_target(cuda_programs DEPENDS ${nvcc_outputs})

set(self_test ${PROJECT_SOURCE_DIR}/cli/self_test.ptx)
function(self_test_form name architecture edits)
  add_custom_command(OUTPUT ${name}.ptx DEPENDS ${self_test} VERBATIM
    COMMAND sed -E "${edits}" ${self_test} > ${name}.ptx)
  nvcc(${name}.cubin ${CMAKE_CURRENT_BINARY_DIR}/${name}.ptx -cubin -arch=sm_${architecture})
endfunction()
self_test_form(self_test 90 "s,^//[89]0,,;s,^.version .*,.version 8.0,;s,^.target .*,.target sm_90,")
self_test_form(self_test_without_tma 90 "s,^//80,,;s,^.target .*,.target sm_80,")
self_test_form(self_test_sm75 75 "s,^//75,,")
nvcc(probes.cubin ${PROJECT_BINARY_DIR}/probes.ptx -cubin -arch=sm_90)
add_custom_target(self_test_cubin DEPENDS self_test.cubin self_test_without_tma.cubin self_test_sm75.cubin probes.cubin)
add_dependencies(self_test_cubin probes)

# Like the real driver, it exports only the driver's functions, and calls its own directly.
file(GLOB fake_sources CONFIGURE_DEPENDS fake_driver/*.cc)
add_library(fake_objects OBJECT ${fake_sources})
add_dependencies(fake_objects self_test_cubin)
target_compile_definitions(fake_objects PRIVATE CUSHADOW_TEST_BUILD="${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(fake_objects PUBLIC cushadow_sass)
set_target_properties(fake_objects PROPERTIES CXX_VISIBILITY_PRESET default POSITION_INDEPENDENT_CODE ON)
foreach(driver fake_driver old_fake_driver)
  add_library(${driver} SHARED)
  target_link_libraries(${driver} PRIVATE fake_objects)
  target_link_options(${driver} PRIVATE LINKER:-Bsymbolic LINKER:--exclude-libs,ALL -static-libstdc++)
  set_target_properties(${driver} PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${driver})
endforeach()
target_link_options(old_fake_driver PRIVATE ${here}/fake_driver/cuda_11_7.ld)
set_target_properties(old_fake_driver PROPERTIES LINK_DEPENDS ${here}/fake_driver/cuda_11_7.ld)

add_library(fake_cupti SHARED fake_cupti/cupti.cc)
target_link_libraries(fake_cupti PRIVATE fake_driver)
set_target_properties(fake_cupti PROPERTIES OUTPUT_NAME cupti SOVERSION 13 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_driver)

add_library(fake_nvml SHARED fake_nvml/nvml.cc)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_nvml)

add_library(fake_nccl SHARED fake_nccl/nccl.cc)
set_target_properties(fake_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_nccl)

# Under each name that some release of PyTorch links.
add_library(fake_runtime_objects OBJECT fake_runtime/runtime.cc)
set_target_properties(fake_runtime_objects PROPERTIES CXX_VISIBILITY_PRESET default)
foreach(version 11.0 12 13)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/cudart${version}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "libcudart.so.${version} { global: cuda*; __cuda*; local: *; };")
  add_library(fake_runtime${version} SHARED)
  target_link_libraries(fake_runtime${version} PRIVATE fake_runtime_objects fake_driver)
  target_link_options(fake_runtime${version} PRIVATE LINKER:--version-script=${script} LINKER:-Bsymbolic)
  set_target_properties(fake_runtime${version} PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${version}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake_driver)
  list(APPEND fake_runtimes fake_runtime${version})
endforeach()

target_sources(fake_runtime13 PRIVATE fake_runtime/whole_framework.cc)
set_target_properties(fake_runtime13 PROPERTIES CXX_VISIBILITY_PRESET default)

add_library(arena SHARED programs/arena.cc)
target_include_directories(arena PRIVATE ${PROJECT_SOURCE_DIR}/include)

add_library(nvtx_profiler SHARED tools/nvtx_profiler.cc)
target_include_directories(nvtx_profiler SYSTEM PRIVATE ${CUSHADOW_NEWEST_CUDA}/include)

set(clients churn linked_client inlined_client nvtx_heap soak workout)
foreach(client ${clients})
  add_executable(${client} programs/${client}.cc)
  target_include_directories(${client} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${client} PRIVATE fake_driver ${CMAKE_DL_LIBS})
  set_target_properties(${client} PROPERTIES SKIP_BUILD_RPATH ON)
endforeach()
target_compile_options(inlined_client PRIVATE -g)
target_include_directories(nvtx_heap SYSTEM PRIVATE ${CUSHADOW_NEWEST_CUDA}/include)

# The injector has each function that the fake driver has.
add_custom_command(OUTPUT driver_functions.h DEPENDS fake_driver VERBATIM
  COMMAND ${CMAKE_NM} -D --defined-only $<TARGET_FILE:fake_driver>
          | sed -nE "s/.* T (cu[A-Z].*)/DRIVER_FUNCTION(\\1)/p" > driver_functions.h)
add_library(injector SHARED tools/injector.cc driver_functions.h)
target_include_directories(injector PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(injector PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(injector PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/injector)

add_executable(cubin_tool tools/cubin_tool.cc)
target_link_libraries(cubin_tool PRIVATE cushadow_sass)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cc)
add_executable(unit_tests ${unit_sources})
set(CUSHADOW_TEST_FILES ${CMAKE_CURRENT_BINARY_DIR} CACHE PATH "Where the unit tests find the built cubins")
target_compile_definitions(unit_tests PRIVATE CUSHADOW_TEST_BUILD="${CUSHADOW_TEST_FILES}")
target_link_libraries(unit_tests PRIVATE cushadow_launch GTest::gmock GTest::gtest_main)

# Only clang can link it. See scripts/fuzz.
add_executable(fuzz fuzz/fuzz.cc)
target_link_libraries(fuzz PRIVATE cushadow_sass cushadow_report)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)

use_precompiled_headers(cubin_tool unit_tests fuzz)
compile_by_folder(fake_objects unit_tests)

add_custom_target(host_programs DEPENDS fake_cupti fake_nccl fake_nvml fake_driver old_fake_driver ${clients} arena nvtx_profiler ${fake_runtimes}
                  injector)
add_custom_target(tests DEPENDS cuda_programs host_programs cubin_tool unit_tests)

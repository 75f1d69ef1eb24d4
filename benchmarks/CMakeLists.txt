nvcc(stencil ${CMAKE_CURRENT_SOURCE_DIR}/stencil.cu -O2 -arch=all-major)
add_custom_target(benchmarks DEPENDS ${nvcc_outputs})

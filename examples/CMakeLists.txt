nvcc(overrun.fatbin ${CMAKE_CURRENT_SOURCE_DIR}/overrun.cu -fatbin -arch=all-major)
add_custom_target(example DEPENDS ${nvcc_outputs})

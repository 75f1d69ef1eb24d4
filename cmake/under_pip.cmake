# Under pip, the build finds its own dependencies, and needs no root.
option(CUSHADOW_TESTS "" OFF)

# pyproject.toml asks for NVIDIA's headers as wheels.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nvidia.cu13 as cuda; print(list(cuda.__path__)[0])"
  OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(CUSHADOW_CUDA STREQUAL "/usr/local/cuda" AND EXISTS "${wheels}/include/cupti_callbacks.h")
  set(CUSHADOW_CUDA "${wheels}")
endif()

find_program(APT apt-get)
if(APT AND NOT CUSHADOW_ABSEIL_SOURCE)
  execute_process(COMMAND bash -c "set -eo pipefail; source scripts/lib/deps.sh; need_libraries"
                  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "cushadow's libraries could not be fetched. Install its wheel, or see docs/development.md.")
  endif()
  set(deps "${PROJECT_SOURCE_DIR}/build/deps")
  set(CUSHADOW_ABSEIL_SOURCE "${deps}/abseil")
  list(PREPEND CMAKE_PREFIX_PATH "${deps}/prefix" "${deps}/prefix/usr")
elseif(NOT CUSHADOW_ABSEIL_SOURCE)
  message(STATUS "Without apt, the libraries in docs/development.md must be installed already.")
endif()

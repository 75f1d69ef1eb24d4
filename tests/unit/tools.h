// The test kernels, and nvdisasm as the judge of what instructions mean.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "sass/cubin.h"
#include "sass/instruction.h"

namespace cushadow::test {

struct Listed {
  sass::Instruction instruction;
  std::string text;
};

// The contents of a file that the build made from tests/kernels.
std::string BuiltFile(const std::string& name);
const sass::Cubin& TestKernels();

// Both fail the test if nvdisasm objects.
std::vector<Listed> DisassembleCubin(std::string_view cubin);
std::vector<Listed> Disassemble(std::span<const sass::Instruction> code);

}  // namespace cushadow::test

// `cushadow self-test`: runs twins with known answers on one GPU. It has a process to itself, since
// a wrong twin could break every context in it.
#pragma once

#include <ostream>

namespace cushadow::cli {

// Prints the lines of launch/trust.h. Returns the exit status.
int SelfTest(int device, std::ostream& out);

}  // namespace cushadow::cli

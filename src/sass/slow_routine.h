// The routine that all of a twin's sites call to have an access judged exactly. It posts a bad one,
// and gives the address of harmless memory in its place. See slow_frame.h.
#pragma once

#include "sass/analysis/kernel.h"
#include "sass/analysis/resources.h"
#include "sass/assembler.h"
#include "sass/twin_layout.h"

namespace cushadow::sass {

// `start` is the first instruction of the twin.
void EmitSlowRoutine(const Kernel& kernel, const TwinLayout& layout, const Resources& resources,
                     Assembler& out, Assembler::Label start);

}  // namespace cushadow::sass

#pragma once

#include <cstdint>

namespace cushadow::launch {

// How many bytes an allocator may keep in quarantine now. None while memory is short.
uint64_t QuarantineBudget();
void NoteOutOfMemory();

}  // namespace cushadow::launch

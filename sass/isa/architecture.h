// The GPU architectures that can be rewritten: one row of traits for each. Other code asks for a
// trait, never for a number.
#pragma once

#include <array>

namespace cushadow::sass {

inline constexpr int kSmallParameterBytes = 0x1100;

// Words that the driver keeps in constant bank 0, before the parameters.
struct DriverWords {
  int block_size;  // Three words, as is the next.
  int grid_size;
  int stack_top;
  int descriptor = -1;     // The default cache policy, a pair; not an address.
  int parameter_window;    // The generic address of the parameters.
  int bank_window = -1;    // Of the whole bank, if that is known.
  int shared_window = -1;  // Of shared memory, unless it is in a special register.
  int local_window;        // Of the thread's local memory.
  int constant_window;     // Of the module's __constant__ variables.
  int grid_workspace;      // What a cooperative launch counts in: the upper word, then the lower.
  int workspace_step = 0;  // Those two words lie so much further for each unit of SR_CgaSize.
  // Where the driver's shared memory follows the kernel's, these words say where it is.
  std::array<int, 3> reserved_shared{-1, -1, -1};
};

struct Architecture {
  int number;  // 90 for sm_90.
  DriverWords words;

  // Twins have run on its hardware. Others get longer stalls, and must pass the self-test.
  bool tried = false;
  // The machine code of its family's older members runs as it is. Otherwise the driver translates
  // that code, which it cannot do for a twin.
  bool runs_older_code = true;
  bool has_async_copies = true;
  bool has_tma = false;
  // Where the compiler puts parameters of more than kSmallParameterBytes, if not in the usual
  // place. The driver has words of its own between the two.
  int large_parameter_base = 0;
  bool reserved_shared_first = false;  // The driver's shared memory comes before the kernel's.

  int uniform_registers = 63;      // Beyond 63, their fields have 8 bits and not 6.
  bool has_ldcu = false;           // In the place of ULDC.
  bool constant_operands = false;  // Arithmetic can read the constant banks.
  bool wide_arithmetic = false;    // 64-bit forms of integer instructions, with their own opcodes.
  bool uniform_alu = false;        // So have uniform registers, and arithmetic on floats too.
  bool small_matrices = false;     // Volta's HMMA.884, with an opcode that later became VIADD.
  bool mixed_floats = false;       // FFMA2 and its like have more forms, for operands of two types.
  bool late_r2ur = false;          // R2UR has another opcode, of variable latency.

  bool load_conditions = false;       // A global load can have a second predicate.
  bool scope_and_strength = false;    // An access's order is two fields, and not one of a list.
  bool moved_access_fields = false;   // The address forms and sizes of accesses lie in other bits.
  bool float_atomic_opcodes = false;  // Otherwise an atomic's data type says that it is a float's.

  bool split_branch_offsets = false;  // A displacement's low byte has a field of its own.
  bool relative_lepc = false;         // LEPC and a collective WARPSYNC have a displacement.
  bool sync_mask_in_a = false;        // WARPSYNC's register is in field A, and not in B.
  bool branch_if_any = false;         // A warp can branch as one if any of its threads would.

  constexpr int uniform_field_bits() const { return uniform_registers > 63 ? 8 : 6; }
  constexpr Architecture As(int other) const {
    Architecture same = *this;
    same.number = other;
    return same;
  }
};

inline constexpr Architecture kSm80{.number = 80,
                                    .words = {.block_size = 0,
                                              .grid_size = 0xc,
                                              .stack_top = 0x28,
                                              .descriptor = 0x118,
                                              .parameter_window = 0x40,
                                              .shared_window = 0x18,
                                              .local_window = 0x20,
                                              .constant_window = 0x50,
                                              .grid_workspace = 0x8c,
                                              .reserved_shared = {0x114, 0x120, 0x124}},
                                    .large_parameter_base = 0x1a80,
                                    .constant_operands = true,
                                    .late_r2ur = true,
                                    .load_conditions = true};
inline constexpr Architecture kSm86 = kSm80.As(86);
inline constexpr Architecture kSm87 = kSm80.As(87);
inline constexpr Architecture kSm88 = kSm80.As(88);
inline constexpr Architecture kSm89 = kSm80.As(89);

inline constexpr Architecture kSm75 = [] {
  Architecture row = kSm80.As(75);
  row.words.descriptor = -1;
  row.words.reserved_shared.fill(-1);
  row.has_async_copies = false;
  row.small_matrices = true;
  row.scope_and_strength = true;
  return row;
}();

inline constexpr Architecture kSm90{.number = 90,
                                    .words = {.block_size = 0,
                                              .grid_size = 0xc,
                                              .stack_top = 0x28,
                                              .descriptor = 0x208,
                                              .parameter_window = 0x198,
                                              .bank_window = 0xc0,
                                              .local_window = 0x20,
                                              .constant_window = 0xd0,
                                              .grid_workspace = 0x44},
                                    .tried = true,
                                    .has_tma = true,
                                    .reserved_shared_first = true,
                                    .constant_operands = true,
                                    .load_conditions = true,
                                    .float_atomic_opcodes = true,
                                    .split_branch_offsets = true,
                                    .relative_lepc = true,
                                    .sync_mask_in_a = true,
                                    .branch_if_any = true};

inline constexpr Architecture kSm100{.number = 100,
                                     .words = {.block_size = 0x360,
                                               .grid_size = 0x370,
                                               .stack_top = 0x37c,
                                               .descriptor = 0x358,
                                               .parameter_window = 0x348,
                                               .local_window = 0x2f8,
                                               .constant_window = 0x120,
                                               .grid_workspace = 0x254,
                                               .workspace_step = -0xa0},
                                     .has_tma = true,
                                     .reserved_shared_first = true,
                                     .uniform_registers = 80,
                                     .has_ldcu = true,
                                     .moved_access_fields = true,
                                     .float_atomic_opcodes = true,
                                     .split_branch_offsets = true,
                                     .relative_lepc = true,
                                     .sync_mask_in_a = true,
                                     .branch_if_any = true};

inline constexpr Architecture kSm103 = kSm100.As(103);
inline constexpr Architecture kSm110 = kSm100.As(110);

inline constexpr Architecture kSm107 = [] {
  Architecture row = kSm100.As(107);
  row.runs_older_code = false;  // It lacks VIADDMNMX and VIMNMX3, which any sm_100 code may have.
  row.wide_arithmetic = true;
  row.mixed_floats = true;
  return row;
}();

inline constexpr Architecture kSm120 = [] {
  Architecture row = kSm100.As(120);
  row.wide_arithmetic = true;
  row.uniform_alu = true;
  return row;
}();
inline constexpr Architecture kSm121 = kSm120.As(121);

// A newer architecture may give an old opcode another meaning, so each is listed by itself.
inline constexpr std::array kArchitectures{&kSm75,  &kSm80,  &kSm86,  &kSm87,  &kSm88,
                                           &kSm89,  &kSm90,  &kSm100, &kSm103, &kSm107,
                                           &kSm110, &kSm120, &kSm121};

// Null if its code cannot be rewritten.
constexpr const Architecture* FindArchitecture(int number) {
  for (const Architecture* row : kArchitectures) {
    if (row->number == number) return row;
  }
  return nullptr;
}

}  // namespace cushadow::sass

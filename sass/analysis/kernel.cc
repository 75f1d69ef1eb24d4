#include "sass/analysis/kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "sass/analysis/children.h"
#include "sass/analysis/constant_indices.h"
#include "sass/analysis/linker.h"
#include "sass/image/bytes.h"
#include "sass/image/call_graph.h"
#include "sass/image/driver_functions.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr uint32_t kBankBytes = 1 << 16;
constexpr uint32_t kFirstToDeclareWidening = 121;  // CUDA 12.1

absl::Status Refuse(std::string_view reason) { return absl::UnimplementedError(reason); }

void AddParameter(const Attribute& attribute, std::vector<Parameter>& parameters) {
  const uint32_t ordinal = attribute.Word(1) & 0xffff;
  const uint32_t bytes = attribute.id == AttributeId::kKparamInfo ? attribute.Word(2) >> 18
                                                                  : attribute.Word(2) & 0xffff;
  if (ordinal >= parameters.size()) parameters.resize(ordinal + 1);
  parameters[ordinal] = {attribute.Word(1) >> 16, bytes};
}

class Decoder {
 public:
  Decoder(const Cubin& cubin, const Architecture& architecture, const Linkage& linkage)
      : cubin_(cubin), linkage_(linkage), kernel_{.cubin = &cubin, .architecture = &architecture} {}

  absl::StatusOr<Kernel> Decode(std::string_view name) && {
    CUSHADOW_RETURN_IF_ERROR(FindSections(name));
    CUSHADOW_RETURN_IF_ERROR(LinkCode(linkage_, kernel_));
    CUSHADOW_RETURN_IF_ERROR(AdoptChildrensNeeds(kernel_));
    CUSHADOW_RETURN_IF_ERROR(ReadAttributes());
    CUSHADOW_RETURN_IF_ERROR(ReadRelocations());
    for (Index i = 0; i < kernel_.code.size(); ++i) CUSHADOW_RETURN_IF_ERROR(ReadInstruction(i));
    for (const Index index : kernel_.stray_calls) ReadStrayCall(index);
    FoldConstantIndices(kernel_);
    for (Index i = 0; i < kernel_.code.size(); ++i) CUSHADOW_RETURN_IF_ERROR(ReadConstantUse(i));
    return std::move(kernel_);
  }

 private:
  absl::Status FindSections(std::string_view name) {
    const auto symbol = cubin_.FindKernel(name);
    const auto info = cubin_.FindSection(absl::StrCat(".nv.info.", name));
    const auto bank = cubin_.FindSection(absl::StrCat(".nv.constant0.", name));
    if (!symbol || !info || !bank) return absl::NotFoundError("it is not in its module's cubin");
    kernel_.symbol = *symbol;
    kernel_.info_section = *info;
    kernel_.parameter_section = *bank;
    kernel_.text_section = cubin_.symbols()[*symbol].entry.st_shndx;
    kernel_.parameter_base = cubin_.sections()[*bank].data.size();  // Unless it has parameters.
    kernel_.attributes = cubin_.AttributesOf(name);

    // Older cubins have the count only there.
    kernel_.registers =
        static_cast<int>(cubin_.sections()[kernel_.text_section].header.sh_info >> 24);
    if (const auto count = cubin_.NumberOf(*symbol, AttributeId::kRegcount))
      kernel_.registers = static_cast<int>(std::min<uint32_t>(*count, kRZ.index));
    return kernel_.registers == 0 ? Inconsistent() : absl::OkStatus();
  }

  // The functions that share a part's section, which a relative call through a register can reach.
  std::vector<Index> FunctionsWithin(const Part& part) const {
    std::vector<Index> functions;
    for (const Cubin::Symbol& each : cubin_.symbols()) {
      if (each.IsFunction() && each.entry.st_shndx == part.section && each.entry.st_value != 0)
        functions.push_back(part.first + each.entry.st_value / kInstructionBytes);
    }
    return functions;
  }

  absl::Status ReadAttributes() {
    for (const Attribute& attribute : kernel_.attributes) {
      const std::vector<uint32_t>& words = attribute.words;
      switch (attribute.id) {
        case AttributeId::kKparamInfo:
        case AttributeId::kKparamInfoV2: AddParameter(attribute, kernel_.parameters); break;
        case AttributeId::kParamCbank: kernel_.parameter_base = attribute.Word(1) & 0xffff; break;
        case AttributeId::kCbankParamSize: kernel_.parameter_bytes = attribute.value; break;
        case AttributeId::kCudaApiVersion:
          kernel_.declares_widening = attribute.Word(0) >= kFirstToDeclareWidening;
          break;
        case AttributeId::kExterns: CUSHADOW_RETURN_IF_ERROR(ReadExterns(words)); break;
        case AttributeId::kIndirectBranchTargets: ReadBranchTargets(attribute); break;
        case AttributeId::kSyscallOffsets:
          for (const uint32_t offset : words) driver_calls_.insert(offset / kInstructionBytes);
          break;
        case AttributeId::kUnusedLoadByteOffset:
          for (size_t i = 0; i + 1 < words.size(); i += 2)
            used_bytes_[words[i] / kInstructionBytes] = words[i + 1];
          break;
        default: break;
      }
    }
    const bool inside = std::ranges::all_of(kernel_.parameters, [&](const Parameter& parameter) {
      return parameter.offset + parameter.bytes <= kernel_.parameter_bytes;
    });
    return inside && kernel_.parameter_base < kBankBytes ? absl::OkStatus() : Inconsistent();
  }

  // The constants of a part that could be entries of its jump tables.
  std::vector<Index> TableEntries(const Part& part) const {
    const auto bank =
        cubin_.FindSection(absl::StrCat(".nv.constant2.", cubin_.symbols()[part.symbol].name));
    const std::string_view constants = bank ? cubin_.sections()[*bank].data : "";
    std::vector<Index> entries;
    for (size_t at = 0; Fits(constants, at, sizeof(uint32_t)); at += sizeof(uint32_t)) {
      const auto offset = Read<uint32_t>(constants, at);
      if (offset != 0 && offset % kInstructionBytes == 0 &&
          offset < cubin_.sections()[part.section].data.size())
        entries.push_back(part.first + offset / kInstructionBytes);
    }
    return entries;
  }

  void ReadBranchTargets(Attribute attribute) {
    std::vector<Index>* targets = nullptr;
    attribute.EachOffset(
        [&](uint32_t branch) { targets = &kernel_.indirect_targets[branch / kInstructionBytes]; },
        [&](uint32_t target) { targets->push_back(target / kInstructionBytes); });
    // The first compilers for sm_90 list each target as zero.
    for (auto& [branch, listed] : kernel_.indirect_targets) {
      const Part& part = kernel_.PartOf(branch);
      if (std::ranges::count(listed, part.first) != std::ssize(listed)) continue;
      if (std::vector<Index> entries = TableEntries(part); !entries.empty())
        listed = std::move(entries);
    }
  }

  // The linker also lists each kernel that any other launches, whether this one does or not.
  absl::Status ReadExterns(const std::vector<uint32_t>& symbols) {
    for (const uint32_t symbol : symbols) {
      if (symbol >= cubin_.symbols().size()) return Inconsistent();
      if (!cubin_.symbols()[symbol].IsDefined()) CUSHADOW_RETURN_IF_ERROR(ReadDriverCall(symbol));
    }
    return absl::OkStatus();
  }

  absl::Status ReadDriverCall(uint32_t symbol) {
    constexpr std::string_view kGridSync = "__cuda_syscall_CGS_sync";
    constexpr auto kReturning =
        std::to_array<std::string_view>({"vprintf", "cudaGraphSetConditional",
                                         "__cuda_syscall_CGS_get_intrinsic_handle", kGridSync});
    const std::string_view name = cubin_.symbols()[symbol].name;
    const bool of_heap = IsMalloc(name) || IsFree(name);
    if (name == "__assertfail") {
      kernel_.asserts = true;
    } else if (std::ranges::count(kReturning, name) != 0 || IsDriversCopy(name) || of_heap ||
               IsDeviceRuntime(name)) {
      kernel_.calls_unknown_code = true;
      kernel_.uses_heap |= of_heap;
      kernel_.launches_kernels |= IsDeviceRuntime(name);
      kernel_.syncs_by_call |= name == kGridSync;
    } else {
      return Refuse(absl::StrCat("it calls ", name, ", which is outside the kernel"));
    }
    return absl::OkStatus();
  }

  absl::Status ReadRelocations() {
    if (const auto bank = cubin_.FindSection(".nv.constant4")) {
      for (const Cubin::Relocation& relocation : cubin_.RelocationsOf(*bank)) {
        kernel_.bank_addresses.emplace(relocation.offset, relocation);
      }
    }
    for (const Cubin::Relocation& relocation : kernel_.relocations) {
      const Index index = relocation.offset / kInstructionBytes;
      if (!kernel_.IsReturnAddress(relocation) &&
          !kernel_.copied_functions.contains(relocation.symbol))
        CUSHADOW_RETURN_IF_ERROR(CheckAddressOf(relocation));
      if (kernel_.code[index].op() == Op::kCallAbsolute) {
        if (IsDriversCopy(cubin_.symbols()[relocation.symbol].name))
          return Refuse("it has the driver make a copy, in an unknown way");
        CUSHADOW_RETURN_IF_ERROR(ReadDriverCall(relocation.symbol));
        driver_calls_.insert(index);
      }
      if (relocation.type == Cubin::Relocation::kImmediateHigh)
        kernel_.immediate_addresses[index] = relocation;
    }
    return absl::OkStatus();
  }

  // The driver tells no function's address; only a variable that holds it does.
  absl::Status CheckAddressOf(const Cubin::Relocation& relocation) const {
    const uint32_t symbol = relocation.symbol;
    const Cubin::Symbol& function = cubin_.symbols()[symbol];
    if (!function.IsOwnFunction()) return absl::OkStatus();
    const bool known = linkage_.addresses.contains(symbol);
    if (!cubin_.FindKernel(function.name))
      return known ? absl::OkStatus()
                   : Refuse("it takes the address of a separately compiled function");
    return known && relocation.IsDescriptor()
               ? absl::OkStatus()
               : Refuse("it takes the address of a kernel, which cannot be found");
  }

  void ReadStrayCall(Index index) {
    std::ranges::find(kernel_.sites, index, &Site::index)->access.stray_call = true;
    const Effects unknown =
        EffectsOf(Instruction(kernel_.code[index + 1])
                      .Set(field::kOpcode, static_cast<int>(Op::kCallAbsolute)));
    kernel_.effects[index + 1].reads |= unknown.reads;
    kernel_.effects[index + 1].writes |= unknown.writes;
    kernel_.calls_unknown_code = true;
  }

  absl::Status ReadInstruction(Index index) {
    const Instruction& instruction = kernel_.code[index];
    const Opcode* opcode = Describe(instruction);
    if (opcode == nullptr) {
      return Refuse(
          absl::StrCat("it has the unknown opcode 0x", absl::Hex(instruction.Get(field::kOpcode))));
    }
    for (const Field scoreboard : {field::kWriteScoreboard, field::kReadScoreboard}) {
      if (instruction.Int(scoreboard) == kScoreboards)
        return Inconsistent();  // There is no such one.
    }

    kernel_.changes_tensor_maps |= FencesTensorMap(instruction);
    kernel_.effects.push_back(EffectsOf(instruction));

    CUSHADOW_RETURN_IF_ERROR(ReadControlFlow(index));
    CUSHADOW_ASSIGN_OR_RETURN(const std::optional<MemoryAccess> access,
                              DecodeGlobalAccess(instruction));
    const std::optional<MemoryAccess> shared = DecodeSharedAccess(instruction);
    if (!access) {
      if (shared) kernel_.sites.push_back({index, *shared, shared->bytes});
      return absl::OkStatus();
    }
    int needed = access->bytes;
    if (const auto used = used_bytes_.find(index); used != used_bytes_.end()) {
      needed = std::clamp(static_cast<int>(std::bit_width(used->second)), 1, needed);
    }
    if (access->kind == MemoryAccess::Kind::kLoad && access->strong && access->bytes >= 4)
      needed = 1;
    kernel_.sites.push_back({index, *access, needed, shared});
    return absl::OkStatus();
  }

  void ReadConstantWindow(Index index) {
    const Instruction& instruction = kernel_.code[index];
    const bool whole = !Describe(instruction)->Is(trait::kArithmetic) && DataBytes(instruction) > 8;
    const bool located = std::ranges::any_of(linkage_.addresses, [&](const auto& each) {
      return cubin_.IsConstantVariable(each.first);
    });
    kernel_.reads_constant_window = true;
    if (located && !whole && !ConstantIndexOf(instruction)) {
      kernel_.constant_window_reads.push_back(index);
    } else {
      kernel_.reads_user_constants = true;
    }
  }

  void ReadDriverWord(Index index, int offset) {
    const DriverWords words = kernel_.architecture->words;
    if (offset == words.parameter_window || offset == words.bank_window)
      kernel_.window_word = offset;
    if ((offset & ~4) == words.constant_window) ReadConstantWindow(index);
    kernel_.reads_grid_workspace |=
        offset == words.grid_workspace || offset == words.grid_workspace + 4;
    kernel_.uses_reserved_shared |=
        offset > 0 && std::ranges::count(words.reserved_shared, offset) != 0;
  }

  void ReadParameter(const Instruction& instruction, int64_t offset) {
    const int bytes = Describe(instruction)->Is(trait::kArithmetic) ? 4 : DataBytes(instruction);
    for (Parameter& each : kernel_.parameters)
      each.is_named |= each.offset < offset + bytes && offset < each.offset + each.bytes;
  }

  absl::Status ReadConstantUse(Index index) {
    const Instruction& instruction = kernel_.code[index];
    if (!ReadsConstant(instruction)) return absl::OkStatus();
    const int bank = instruction.Int(field::kConstantBank);
    kernel_.reads_user_constants |= bank == kUserConstantBank;
    const auto offset = static_cast<int>(instruction.ConstantOffset());
    if (bank == 0) {
      ReadDriverWord(index, offset);
      ReadParameter(instruction, offset - static_cast<int64_t>(kernel_.parameter_base));
    }
    const auto address = kernel_.bank_addresses.find(offset);
    return bank == kAddressBank && address != kernel_.bank_addresses.end()
               ? CheckAddressOf(address->second)
               : absl::OkStatus();
  }

  absl::Status ReadControlFlow(Index index) {
    const Instruction& instruction = kernel_.code[index];
    const Op op = instruction.op();
    // There the return address is worked out as a distance from the LEPC, which must not change.
    if (op == Op::kLepc && !kernel_.architecture->relative_lepc) measured_from_ = index;
    if (op == Op::kCallAbsolute && !kernel_.sites.empty() &&
        kernel_.sites.back().index > measured_from_) {
      return Refuse("it has an access in the midst of a call");
    }
    if (op == Op::kCallAbsolute) measured_from_ = UINT32_MAX;
    if (op == Op::kCallAbsolute && !driver_calls_.contains(index)) {
      return Refuse("it calls a function outside the kernel");
    }
    if (op == Op::kCall && instruction.form() == Form::kRegReg)
      kernel_.indirect_targets[index] = FunctionsWithin(kernel_.PartOf(index));
    if (instruction.IsJumpTable() && !kernel_.indirect_targets.contains(index)) {
      return Refuse("it has a jump table without a list of targets");
    }
    const auto size = static_cast<int64_t>(kernel_.code.size());
    if (const auto targets = kernel_.indirect_targets.find(index);
        targets != kernel_.indirect_targets.end()) {
      if (std::ranges::any_of(targets->second,
                              [&](Index target) { return target == 0 || target >= size; })) {
        return Refuse("it has an indirect branch that leaves its code");
      }
    }
    if (!instruction.HasDisplacement()) return absl::OkStatus();
    const int64_t target = index + 1 + instruction.Displacement() / kInstructionBytes;
    const bool from_start = op == Op::kRet || kernel_.indirect_targets.contains(index);
    const bool sound =
        from_start ? target == kernel_.PartOf(index).first : target >= 0 && target < size;
    return sound ? absl::OkStatus() : Refuse("it has a branch that leaves its code");
  }

  const Cubin& cubin_;
  const Linkage& linkage_;
  Kernel kernel_;

  Index measured_from_ = UINT32_MAX;
  absl::flat_hash_set<Index> driver_calls_;
  absl::flat_hash_map<Index, uint32_t> used_bytes_;  // Of loads that the compiler widened.
};

}  // namespace

Linkage Linkage::Invented(const Cubin& cubin) {
  std::vector<uint32_t> symbols = cubin.UniquelyNamedVariables();
  for (const FunctionSlot& slot : FunctionSlots(cubin)) symbols.push_back(slot.function);
  for (const uint32_t kernel : LaunchedKernels(cubin)) symbols.push_back(kernel);
  Linkage linkage;
  for (const uint32_t symbol : symbols) linkage.addresses[symbol] = uint64_t{symbol + 1} << 32;
  return linkage;
}

bool Kernel::IsRelocated(Index index) const {
  return std::ranges::binary_search(
      relocations, uint64_t{index}, {},
      [](const Cubin::Relocation& each) { return each.offset / kInstructionBytes; });
}

const Part& Kernel::PartOf(Index index) const {
  return *std::prev(std::ranges::upper_bound(parts, index, {}, &Part::first));
}

uint32_t Kernel::ParameterLimit() const {
  constexpr uint32_t kDriversLimit = 0x7ff0;
  return std::cmp_less(parameter_base, architecture->large_parameter_base) ? kSmallParameterBytes
                                                                           : kDriversLimit;
}

bool FencesTensorMap(const Instruction& instruction) {
  constexpr Field kPrefetches{82, 1};  // Otherwise it invalidates.
  return Describe(instruction)->name == "UTMACCTL" && !instruction.Has(kPrefetches);
}

absl::StatusOr<Kernel> DecodeKernel(const Cubin& cubin, std::string_view name,
                                    const Linkage& linkage) {
  const int number = ArchitectureOf(cubin.header());
  const Architecture* architecture = FindArchitecture(number);
  if (architecture == nullptr)
    return Refuse(absl::StrCat("its code is for sm_", number, ", which cannot be rewritten"));
  return Decoder(cubin, *architecture, linkage).Decode(name);
}

std::vector<Parameter> ParametersOf(const Cubin& cubin, std::string_view name) {
  std::vector<Parameter> parameters;
  for (const Attribute& attribute : cubin.AttributesOf(name)) {
    if (attribute.id == AttributeId::kKparamInfo || attribute.id == AttributeId::kKparamInfoV2)
      AddParameter(attribute, parameters);
  }
  return parameters;
}

}  // namespace cushadow::sass

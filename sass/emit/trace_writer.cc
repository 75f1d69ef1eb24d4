#include "sass/emit/trace_writer.h"

#include <algorithm>

#include "sass/abi/trace.h"
#include "sass/emit/slow_path.h"
#include "sass/emit/slow_writer.h"

namespace cushadow::sass {
namespace {

using abi::TraceRecord;
using abi::TraceRequest;
using frame::PairSlot;

// In a site's descriptor, whose other bits are TraceRecord::site. That is zero in inactive threads.
constexpr uint32_t kGenericAddress = 1 << 30;
constexpr uint32_t kOneForWarp = 1 << 29;

class TraceRoutine : SlowWriter {
 public:
  using SlowWriter::SlowWriter;

  void Emit(Label start, bool has_clusters) {
    SaveRegisters();
    ChooseThreads();
    IfAny(kRecords, [&] { Record(has_clusters); });
    RestoreAndReturn(start);
  }

 private:
  static constexpr Pred kRecords{0};

  void LoadRequest(Width width, Reg dest, size_t member) {
    out_.Emit(LoadConstant(
        width, dest, static_cast<int>(layout_.parameter_base + *layout_.trace_offset + member)));
  }

  void ReadIndices(SpecialRegister first) {
    int axis = static_cast<int>(first);
    for (const Reg dest : {w_, w_.high(), last_})
      out_.Emit(ReadSpecial(dest, static_cast<SpecialRegister>(axis++)));
  }

  // Leaves in x_ which of the traced blocks this is.
  void ChooseThreads() {
    ReadIndices(SpecialRegister::kBlockX);
    LoadRequest(k64, y_, offsetof(TraceRequest, grid_x));
    out_.Emit(MultiplyAdd(last_, last_, y_.high(), w_.high()));
    out_.Emit(MultiplyAdd(w_, last_, y_, w_));
    out_.Emit(Add(w_, w_, Imm{1}));
    out_.Emit(Mov(x_, Imm{abi::kTracedBlocks}));
    for (uint32_t i = 0; i < abi::kTracedBlocks; ++i) {
      LoadRequest(k32, y_, offsetof(TraceRequest, blocks) + i * sizeof(uint32_t));
      out_.Emit(Setp(kTest, kNe, w_, y_));
      out_.Emit(Select(x_, x_, Imm{i}, kTest));
    }
    out_.Emit(Setp(kRecords, kNe, x_, Imm{abi::kTracedBlocks}));
    out_.Emit(Setp(kRecords, kNe, descriptor_, kRZ, kAnd, kRecords));
    out_.Emit(TestBits(kTest, descriptor_, Imm{kGenericAddress}));
    IfAny(kTest, [&] {
      out_.Emit(IsShared(kOther, address_));
      out_.Emit(Logic(kRecords, kA & kB, kRecords, kOther));
    });
    out_.Emit(TestBits(kTest, descriptor_, Imm{kOneForWarp}));
    IfAny(kTest, [&] {
      out_.Emit(Ballot(y_, kRecords));
      out_.Emit(ReadSpecial(y_.high(), SpecialRegister::kLanesBelow));
      out_.Emit(TestBits(kOther, y_, y_.high()));
      out_.Emit(Logic(kRecords, kA & ~kB, kRecords, kOther));
    });
  }

  void Record(bool has_clusters) {
    const Reg place = x_.high();
    LoadHeader(k64, y_, offsetof(abi::LaunchHeader, device_page));
    out_.Emit(MultiplyAddWide(y_, x_, Imm{sizeof(uint32_t)}, y_, false));
    out_.Emit(Mov(w_, Imm{1}));
    out_.Emit(Atomic(AtomicOperation::kAdd, place, y_, offsetof(abi::DevicePage, traced), w_)
                  .If(kRecords));
    out_.Emit(Setp(kRecords, kLt, place, Imm{abi::kTraceRecords}, kAnd, kRecords));
    out_.Emit(MultiplyAdd(x_, x_, Imm{abi::kTraceRecords}, place));
    LoadRequest(k64, y_, offsetof(TraceRequest, records));
    out_.Emit(MultiplyAddWide(y_, x_, Imm{sizeof(TraceRecord)}, y_, false));
    const auto store = [&](Width width, size_t member, Reg source) {
      out_.Emit(StoreSystem(width, y_, static_cast<int>(member), source).If(kRecords));
    };
    ReadIndices(SpecialRegister::kThreadX);
    out_.Emit(ShiftAdd(last_, last_, TraceRecord::kThreadBits, w_.high()));
    out_.Emit(ShiftAdd(w_.high(), last_, TraceRecord::kThreadBits, w_));
    out_.Emit(And(w_, descriptor_, Imm{kOneForWarp - 1}));
    store(k64, offsetof(TraceRecord, site), w_);
    out_.Emit(has_clusters ? ReadSpecial(address_.high(), SpecialRegister::kBlockInCluster)
                           : Mov(address_.high(), kRZ));
    store(k64, offsetof(TraceRecord, operand), address_);
    for (const auto& [at, pair] : {std::pair(0, x_), {8, last_}}) {
      out_.Emit(LoadFrame(k64, pair, frame::kTracedData + at));
      store(k64, offsetof(TraceRecord, data) + at, pair);
    }
  }
};

}  // namespace

TraceWriter::TraceWriter(Kernel& kernel, const Resources& resources, std::vector<EventSite> sites,
                         TwinLayout& layout, CodeWriter& writer)
    : kernel_(kernel),
      resources_(resources),
      sites_(std::move(sites)),
      layout_(layout),
      out_(writer.out()),
      start_(writer.start()) {
  for (const EventSite& site : sites_)
    layout.traced.push_back({{.original_offset = site.index * kInstructionBytes}, site.event});
}

absl::Status TraceWriter::Prepare() {
  GuardLateWrites(kernel_, ~RegisterSet());
  return absl::OkStatus();
}

void TraceWriter::Before(Index index) { EmitSites(index, false); }

void TraceWriter::After(Index index) { EmitSites(index, true); }

void TraceWriter::EmitSites(Index index, bool after) {
  for (const EventSite& site : std::ranges::equal_range(sites_, index, {}, &EventSite::index)) {
    if (site.event.ComesAfter() == after) EmitSite(site);
  }
}

void TraceWriter::EmitDescriptor(const EventSite& site, Reg descriptor, Reg spare) {
  const Imm word{(&site - sites_.data() + 1) | (site.access.generic ? kGenericAddress : 0) |
                 (site.event.IsOfWarp() ? kOneForWarp : 0)};
  if (!site.uniform_guard || site.guard.index == kPT.index)
    return out_.Emit(Select(descriptor, kRZ, word, !site.guard));
  constexpr Pred kBorrowed{0};
  out_.Emit(SavePredicates(spare, 1 << kBorrowed.index));
  out_.Emit(FromUniform(kBorrowed, site.guard));
  out_.Emit(Select(descriptor, kRZ, word, !kBorrowed));
  out_.Emit(RestorePredicates(spare, 1 << kBorrowed.index));
}

void TraceWriter::EmitSite(const EventSite& site) {
  using enum Width;
  const Reg link = resources_.slow_path_pairs[frame::kLinkPair];
  const Reg address = resources_.slow_path_pairs[frame::kAddressPair];
  const MemoryAccess& access = site.access;
  ReadyToBorrow(kernel_, resources_, out_);
  out_.Emit(StoreFrame(k64, PairSlot(frame::kAddressPair), address).Wait(kAllScoreboards));
  out_.Emit(StoreFrame(k64, PairSlot(frame::kLinkPair), link));
  Reg word = site.data;
  for (int at = 0; site.event.HasData() && at < access.bytes; at += 4, word = word.high())
    out_.Emit(StoreFrame(k32, frame::kTracedData + at, word));
  if (site.event.IsBulk()) {
    out_.Emit(Mov(address, site.uniform_data[0]));
    out_.Emit(Mov(address.high(), site.uniform_data[1]));
    out_.Emit(StoreFrame(k64, frame::kTracedData, address));
  }
  out_.Emit(ShiftAdd(address, access.base, access.scale, access.uniform_base));
  if (access.offset != 0) out_.Emit(Add(address, address, Imm{access.offset}));
  if (access.generic) out_.Emit(Mov(address.high(), access.base.high()));
  EmitDescriptor(site, link.high(), link);
  const Assembler::Label back = out_.NewLabel();
  out_.EmitOffsetOf(link, back);
  out_.Emit(Call(), routine_);
  out_.Bind(back);
  out_.Emit(LoadFrame(k64, address, PairSlot(frame::kAddressPair)));
  out_.Emit(LoadFrame(k64, link, PairSlot(frame::kLinkPair)));
  out_.Settle();
}

void TraceWriter::OutOfLine() {
  out_.Bind(routine_);
  out_.AssumeRecentWrites();
  TraceRoutine(layout_, resources_.slow_path_pairs, out_)
      .Emit(start_, kernel_.architecture->has_tma);
}

}  // namespace cushadow::sass

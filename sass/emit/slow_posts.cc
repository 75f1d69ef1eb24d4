#include "sass/emit/slow_posts.h"

#include "sass/emit/slow_search.h"

namespace cushadow::sass {

using abi::DevicePage;
using abi::HostPage;
using abi::LaunchHeader;

void SlowPosts::LoadLaunchMark(Reg dest) {
  LoadHeader(k32, dest, offsetof(LaunchHeader, launch));
  out_.Emit(Add(dest, dest, Imm{1}));
}

void SlowPosts::ExcuseIfPosted() {
  LoadHeader(k64, x_, offsetof(LaunchHeader, device_page));
  out_.Emit(LoadGlobal(k32, Scope::kSystem, y_, x_, offsetof(DevicePage, last_posted)));
  LoadLaunchMark(w_);
  out_.Emit(Setp(kTest, kNe, w_, y_));
  out_.Emit(Select(descriptor_, descriptor_, kRZ, kTest));
}

// abi::KeyOf, into w_.
void SlowPosts::LoadKey(Reg part) {
  LoadOfReplay(y_, offsetof(LaunchHeader, launch), offsetof(abi::Replay, launch));
  LoadHeader(k32, x_, offsetof(LaunchHeader, launch));
  out_.Emit(MultiplyAdd(w_, part, Imm{abi::kKeyFactors[2]}, kRZ));
  out_.Emit(MultiplyAdd(w_, x_, Imm{abi::kKeyFactors[0]}, w_));
  out_.Emit(MultiplyAdd(w_, y_, Imm{abi::kKeyFactors[1]}, w_));
  out_.Emit(Add(w_, w_, Imm{1}));
}

// Adds the offset of the key's abi::PlaceOf to the address in `table`. Overwrites w_'s upper word.
void SlowPosts::LoadPlace(Reg dest, Reg key, int bits, int entry_bytes, Reg table) {
  out_.Emit(MultiplyAdd(w_.high(), key, Imm{abi::kPlaceFactor}, kRZ));
  out_.Emit(ShiftRight(w_.high(), w_.high(), 32 - bits));
  out_.Emit(MultiplyAddWide(dest, w_.high(), Imm{entry_bytes}, table, false));
}

void SlowPosts::ChooseLeader(Pred among) {
  out_.Emit(Ballot(x_, among));
  out_.Emit(ReadSpecial(x_.high(), SpecialRegister::kLanesBelow));
  out_.Emit(TestBits(kTest, x_, x_.high()));
  out_.Emit(Logic(kLeader, kA & ~kB, among, kTest));
}

// The leader stays one only if it is the first with the key in w_.
void SlowPosts::Claim() {
  LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
  LoadPlace(x_, w_, abi::kClaimBits, sizeof(uint32_t), y_);
  out_.Emit(Atomic(AtomicOperation::kExchange, w_.high(), x_, offsetof(DevicePage, claims), w_)
                .If(kLeader));
  out_.Emit(Setp(kLeader, kNe, w_.high(), w_, kAnd, kLeader));
}

// `ring` is a member of the HostPage, and `tickets` one of the DevicePage.
void SlowPosts::Post(int ring, int tickets) {
  const Reg ticket = w_;
  const Reg seal = ticket;
  const Reg value = w_.high();
  const Reg post = y_;
  const auto store = [&](Width width, uint32_t member, Reg source) {
    out_.Emit(StoreSystem(width, post, ring + static_cast<int>(member), source).If(kLeader));
    out_.Emit(MultiplyAdd(seal, source, Imm{abi::SealFactor(member)}, seal));
    if (width == k64)
      out_.Emit(MultiplyAdd(seal, source.high(), Imm{abi::SealFactor(member + 4)}, seal));
  };
  LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
  out_.Emit(Mov(value, Imm{1}));
  out_.Emit(Atomic(AtomicOperation::kAdd, ticket, y_, tickets, value).If(kLeader));
  LoadHeader(k64, post, offsetof(LaunchHeader, host_page));
  out_.Emit(And(value, ticket, Imm{abi::kMailboxPosts - 1}));
  out_.Emit(MultiplyAddWide(post, value, Imm{sizeof(abi::Post)}, post, false));
  out_.Emit(Add(value, ticket, Imm{1}));
  out_.Emit(Mov(seal, kRZ));
  store(k32, offsetof(abi::Post, ticket), value);
  store(k32, offsetof(abi::Post, site), link_);
  store(k64, offsetof(abi::Post, last), last_);
  out_.Emit(LoadFrame(k64, last_, frame::kBase));
  store(k64, offsetof(abi::Post, base), last_);
  LoadOfReplay(last_, offsetof(LaunchHeader, launch), offsetof(abi::Replay, launch));
  store(k64, offsetof(abi::Post, replay), last_);
  LoadHeader(k64, last_, offsetof(LaunchHeader, launch));
  store(k64, offsetof(abi::Post, launch), last_);
  store(k64, offsetof(abi::Post, address), address_);
  store(k32, offsetof(abi::Post, descriptor), descriptor_);
  out_.Emit(LoadFrame(k32, value, frame::kFlags));
  out_.Emit(Add(value, value, Imm{abi::kUnjudged}).If(kUnjudged));
  store(k32, offsetof(abi::Post, flags), value);
  for (const auto& [member, first] :
       {std::pair(offsetof(abi::Post, block), SpecialRegister::kBlockX),
        std::pair(offsetof(abi::Post, thread), SpecialRegister::kThreadX)}) {
    for (size_t axis = 0; axis < 3; ++axis) {
      out_.Emit(
          ReadSpecial(value, static_cast<SpecialRegister>(static_cast<size_t>(first) + axis)));
      store(k32, member + axis * sizeof(uint32_t), value);
    }
  }
  out_.Emit(
      StoreSystem(k32, post, ring + static_cast<int>(offsetof(abi::Post, seal)), seal).If(kLeader));
  out_.Settle();
  out_.Emit(DeviceFence());  // The kernel may fault next.
  out_.Emit(ErrorBarrier());
}

void SlowPosts::PostBad() {
  ChooseLeader(kBad);
  LoadKey(link_);
  Claim();
  IfAny(kLeader, [&] {
    Post(offsetof(HostPage, posts), offsetof(DevicePage, tickets));
    if (!layout_.variant.posts_once) return;
    LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
    LoadLaunchMark(w_);
    out_.Emit(StoreSystem(k32, y_, offsetof(DevicePage, last_posted), w_).If(kLeader));
  });
}

void SlowPosts::PostHeapCall() {
  LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
  out_.Emit(LoadGlobal(k32, Scope::kSystem, w_, y_, offsetof(DevicePage, heap_tickets)));
  out_.Emit(Setp(kLeader, kLt, w_, Imm{abi::kMostHeapCalls}));
  IfAny(kLeader, [&] { Post(offsetof(HostPage, heap_calls), offsetof(DevicePage, heap_tickets)); });
}

// Most warps find the note claimed in their own cache, and make no atomic access.
void SlowPosts::Note() {
  const Reg place = w_.high();
  out_.Emit(LoadFrame(k64, x_, frame::kFound));
  out_.Emit(And(w_, descriptor_, Imm{abi::kRangesOffsetMask}));
  out_.Emit(MultiplyAdd(x_.high(), w_, Imm{1 << (abi::kNoteClassShift - 32)}, x_.high()));
  out_.Emit(StoreFrame(k64, frame::kFound, x_));
  out_.Emit(MultiplyAdd(place, x_.high(), Imm{abi::kPlaceFactor}, x_));
  out_.Emit(RotateAdd(place, place, abi::kHintKeyShift, kRZ));
  out_.Emit(MultiplyAdd(place, place, Imm{abi::kPlaceFactor}, kRZ));
  out_.Emit(ShiftRight(place, place, 32 - abi::kNoteBits));
  out_.Emit(StoreFrame(k32, frame::kTries, place));
  out_.Emit(ShiftAdd(place, place, 1, Imm{1}));  // Unlike the place of any site.
  LoadKey(place);
  LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
  LoadPlace(x_, w_, abi::kClaimBits, sizeof(uint32_t), y_);
  out_.Emit(LoadGlobal(k32, Scope::kCached, place, x_, offsetof(DevicePage, claims)).If(kLeader));
  out_.Emit(Setp(kLeader, kNe, place, w_, kAnd, kLeader));
  IfAny(kLeader, [&] {
    Claim();
    LoadHeader(k64, y_, offsetof(LaunchHeader, host_page));
    LoadHeader(k32, w_, offsetof(LaunchHeader, notes));
    out_.Emit(LoadFrame(k32, place, frame::kTries));
    out_.Emit(LoadFrame(k64, x_, frame::kFound));
    out_.Emit(MultiplyAddWide(y_, w_, Imm{1}, y_, false));
    out_.Emit(MultiplyAddWide(w_, place, Imm{sizeof(uint64_t)}, y_, false));
    out_.Emit(StoreSystem(k64, w_, offsetof(abi::Notes, words), x_).If(kLeader));
    out_.Emit(StoreSystem(k64, y_, offsetof(abi::Notes, any), x_).If(kLeader));
  });
}

// Accepts what the host has admitted so far, and leaves its answer's content in the frame.
void SlowPosts::ReadAnswer(Scope scope) {
  out_.Emit(LoadFrame(k32, w_, frame::kKey));
  LoadHeader(k64, y_, offsetof(LaunchHeader, host_page));
  LoadPlace(y_, w_, abi::kAnswerBits, sizeof(abi::Answer), y_);
  out_.Emit(LoadGlobal(k64, Scope::kSystem, x_, y_, offsetof(HostPage, answers)).If(kUnjudged));
  out_.Emit(Setp(kSearching, kEq, x_, w_, kAnd, kUnjudged));
  out_.Emit(Select(x_.high(), x_.high(), kRZ, kSearching));
  out_.Emit(StoreFrame(k32, frame::kAnswer, x_.high()));
  IfAny(kSearching, [&] { SlowSearch(*this).InAnswer(scope); });
  out_.Emit(Logic(kUnjudged, kA & kB, kUnjudged, kUnproven));
}

// One warp asks for all that have the same key in one round. The others may have to ask in the
// next.
void SlowPosts::PostQuestion() {
  ChooseLeader(kOther);
  LoadHeader(k64, y_, offsetof(LaunchHeader, host_page));
  out_.Emit(LoadGlobal(k32, Scope::kSystem, x_, y_, offsetof(HostPage, round)));
  out_.Emit(StoreFrame(k32, frame::kRound, x_));
  out_.Emit(LoadFrame(k32, w_, frame::kKey));
  out_.Emit(MultiplyAdd(w_, x_, Imm{abi::kKeyFactors[1]}, w_));
  out_.Emit(Add(w_, w_, Imm{abi::kKeyFactors[0] / 4 * 2}));  // Unlike the key of any post.
  Claim();
  IfAny(kLeader, [&] {
    out_.Emit(StoreFrame(k64, frame::kAskedLast, last_));
    Post(offsetof(HostPage, questions), offsetof(DevicePage, question_tickets));
    out_.Emit(LoadFrame(k64, last_, frame::kAskedLast));
  });
}

// Goes on at `again` once the host has answered, and otherwise has the whole class stop asking.
void SlowPosts::AwaitRound(Label again) {
  const Reg round = w_;
  const Reg began = w_.high();
  out_.Emit(LoadFrame(k32, round, frame::kRound));
  LoadHeader(k64, y_, offsetof(LaunchHeader, host_page));
  out_.Emit(ReadTime(x_));
  out_.Emit(Mov(began, x_));
  const Label wait = out_.NewLabel();
  Bind(wait);
  out_.Emit(ReadTime(x_));
  out_.Emit(Subtract(x_, x_, began));
  out_.Emit(Setp(kOther, kLt, x_, Imm{abi::kAnswerPatienceNs}));
  out_.Emit(LoadGlobal(k32, Scope::kSystem, x_, y_, offsetof(HostPage, round)));
  out_.Emit(Setp(kTest, kNe, x_, round));
  JumpIfAny(kTest, again);
  JumpIfAny(kOther, wait);
  out_.Emit(LoadFrame(k32, w_, frame::kKey));
  LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
  out_.Emit(StoreSystem(k32, y_, offsetof(DevicePage, unanswered), w_).If(kUnjudged));
}

void SlowPosts::Ask() {
  out_.Emit(And(w_.high(), descriptor_, Imm{abi::kRangesOffsetMask}));
  LoadKey(w_.high());
  out_.Emit(StoreFrame(k32, frame::kKey, w_));
  out_.Emit(StoreFrame(k32, frame::kTries, kRZ));
  // The host reuses nodes, so a cache can hold one as it was earlier in a long launch.
  ReadAnswer(Scope::kCached);
  const Label again = out_.NewLabel();
  Bind(again);
  IfAny(kUnjudged, [&] {
    ReadAnswer(Scope::kSystem);
    out_.Emit(LoadFrame(k32, w_, frame::kAnswer));
    out_.Emit(TestBits(kTest, w_, Imm{abi::kRestIsBad}));
    out_.Emit(Logic(kUnjudged, kA & ~kB, kUnjudged, kTest));
    out_.Emit(TestBits(kTest, w_, Imm{abi::kRestIsUnknown}));
    out_.Emit(Logic(kOther, kA & ~kB, kUnjudged, kTest));
    out_.Emit(LoadFrame(k32, w_, frame::kTries));
    out_.Emit(Add(w_, w_, Imm{1}));
    out_.Emit(StoreFrame(k32, frame::kTries, w_));
    out_.Emit(Setp(kOther, kLe, w_, Imm{abi::kMaxQuestions}, kAnd, kOther));
    LoadHeader(k64, y_, offsetof(LaunchHeader, device_page));
    out_.Emit(LoadGlobal(k32, Scope::kSystem, x_, y_, offsetof(DevicePage, unanswered)));
    out_.Emit(LoadFrame(k32, w_, frame::kKey));
    out_.Emit(Setp(kOther, kNe, x_, w_, kAnd, kOther));
    IfAny(kOther, [&] {
      PostQuestion();
      AwaitRound(again);
    });
  });
}

}  // namespace cushadow::sass

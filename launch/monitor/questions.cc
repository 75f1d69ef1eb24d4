#include "launch/monitor/questions.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "base/guarded.h"
#include "base/options.h"
#include "base/threads.h"
#include "launch/driver/context.h"
#include "launch/driver/streams.h"
#include "launch/monitor/answers.h"
#include "launch/monitor/device_heap.h"
#include "launch/monitor/foreign.h"
#include "launch/monitor/history.h"
#include "launch/monitor/inbox.h"
#include "launch/monitor/posts.h"
#include "launch/monitor/view_judge.h"
#include "launch/twins/parameters.h"
#include "shadow/ruling.h"

namespace cushadow::launch {
namespace {

using namespace std::chrono_literals;
using RulingKind = shadow::Ruling::Kind;

shadow::RootValue RootValueOf(Address value, const PastLaunch& launch, shadow::AllocationMap& map) {
  const auto tied = std::ranges::find(launch.roots, value, &shadow::RootValue::value);
  return tied != launch.roots.end()
             ? *tied
             : shadow::RootValue{.value = value, .own = shadow::LegalAt(map, value, launch.epoch)};
}

// A question, as far as the map can settle it.
struct Case {
  Case(const abi::Post& post, const std::optional<PastLaunch>& launch, int device) {
    shadow::AllocationMap& map = shadow::Allocations();
    const sass::SiteForm form = FormOf(post, launch);
    shadow::Question question{.first = AccessOf(post, form).address,
                              .last = Address(post.last),
                              .writes = form.kind != sass::MemoryAccess::Kind::kLoad,
                              .has_gaps = form.space == sass::MemoryAccess::Space::kTile,
                              .device = device,
                              .epoch = map.Now(),
                              .in_graph = post.replay != post.launch};
    std::vector<shadow::RootValue> values;
    if (launch) {
      const SiteRoots roots = RootsOf(post, *launch);
      for (size_t i = 0; i < roots.values.size(); ++i) {
        values.push_back(RootValueOf(roots.values[i], *launch, map));
        values.back().is_variable = (!roots.offsets[i] && !roots.loaded) || question.has_gaps;
      }
      pointers =
          std::ranges::count_if(values, [](const auto& each) { return each.own.has_value(); });
      question.roots = values;
      // The twin searched the map for a word that it picked, unless that was in an allocation.
      question.certain =
          roots.certain && (!roots.picked || (!values.empty() && values.front().own));
      question.loaded = roots.loaded;
      question.device = launch->device;
      question.epoch = launch->epoch;
      question.lacks_guard = launch->lacks_guard;
      question.polls = launch->twin->layout().hazards.polls;
      if (launch->mark.timeline)
        question.stream = StreamKeyOf(reinterpret_cast<CUstream>(launch->mark.timeline->handle));
    }
    ruling = shadow::Rule(map, question);
    own_ranges = shadow::OwnRanges(map, question);
    const bool has_unknown_memory =
        Twin::DeviceHeapInUse() || (launch && launch->twin->layout().hazards.launches_kernels);
    was_freed = ruling.kind == RulingKind::kNotInMap && has_unknown_memory &&
                map.FreedBefore(question.first, map.Now());
  }

  shadow::Ruling ruling;
  std::vector<shadow::Range> own_ranges;
  int64_t pointers = 0;  // Among its roots.
  bool was_freed = false;
};

// What one class of one launch has been told.
struct Dialogue {
  Admitted admitted;
  uint32_t verdict = 0;
  bool used_own_side = false;
  std::optional<abi::Post> went_across;
  int view_rulings = 0;
  std::optional<size_t> heap_answered;  // See DeviceHeap::Rule.
};

class Answerer {
 public:
  // Questions come in bursts, so the pause grows with the time since the last.
  [[noreturn]] void Run() {
    pthread_setname_np(pthread_self(), "cushadow-answer");
    for (std::chrono::microseconds pause = 2ms;; std::this_thread::sleep_for(pause)) {
      pause = std::min<std::chrono::microseconds>(pause + pause / 8, 2ms);
      Guarded([&] {
        for (const std::shared_ptr<Context>& context : AllContexts().All()) {
          if (AnswerAll(context)) pause = 16us;
        }
        absl::erase_if(heaps_, [](const auto& each) { return each.first->destroyed(); });
      });
    }
  }

 private:
  bool AnswerAll(const std::shared_ptr<Context>& context) {
    DeviceHeap* const heap = Twin::DeviceHeapInUse() ? &heaps_[context] : nullptr;
    const bool allocated = heap != nullptr && heap->ReadCalls(*context);
    std::vector<abi::Post> questions;
    // A twin whose question was overwritten asks again after this round.
    const bool whole = context->questions().Collect(false, questions);
    if (whole && questions.empty()) return allocated;
    for (const abi::Post& question : questions) Answer(question, *context, heap);
    EndRound(context->host_page());
    return true;
  }

  // Only one that has long been idle is forgotten.
  Dialogue& DialogueOf(uint32_t key) {
    constexpr size_t kMaxDialogues = 2048;
    if (dialogues_.size() >= kMaxDialogues) older_dialogues_ = std::exchange(dialogues_, {});
    dialogues_.insert(older_dialogues_.extract(key));
    return dialogues_[key];
  }

  void Answer(const abi::Post& post, Context& context, DeviceHeap* heap) {
    const uint32_t key =
        abi::KeyOf(post.launch, post.replay, post.descriptor & abi::kRangesOffsetMask);
    Dialogue& dialogue = DialogueOf(key);
    const std::optional<PastLaunch> launch = TheHistory().Find(post);
    Case asked(post, launch, context.device());
    if (launch) JudgeSides(post, *launch, asked, dialogue);
    if (asked.ruling.kind == RulingKind::kNotInMap)
      LookBeyondMap(post, launch, asked, dialogue, context, heap);
    if (const std::string_view doubt = Doubt(asked); !doubt.empty()) {
      TheInbox().Retract(post, launch, doubt);
      dialogue.verdict = abi::kRestIsUnknown;
    } else if (asked.ruling.kind == RulingKind::kBad ||
               asked.ruling.kind == RulingKind::kNotInMap) {
      dialogue.verdict = abi::kRestIsBad;
      for (const shadow::Range own : asked.own_ranges) dialogue.admitted.Add(own);
    } else if (!launch || asked.ruling.kind != RulingKind::kOwnSide ||
               !AdmitByViews(post, *launch, asked.ruling.range, dialogue)) {
      dialogue.admitted.Add(asked.ruling.range);
    }
    dialogue.admitted.Publish(key, dialogue.verdict, context.host_page());
  }

  // Returns false if the class may have all of the storage from now on. That is so after a finding
  // too: an answer could not list every legal range, as it must before anything is refused.
  static bool AdmitByViews(const abi::Post& post, const PastLaunch& launch, shadow::Range storage,
                           Dialogue& dialogue) {
    constexpr int kMaxRulings = 256;
    if (!ProcessOptions().deep() || dialogue.verdict != 0 || dialogue.view_rulings == kMaxRulings)
      return false;
    const std::optional<ViewRuling> ruling = RuleByViews(post, launch, storage);
    if (!ruling) return false;
    ++dialogue.view_rulings;
    if (ruling->outside) TheInbox().AddPost(post, abi::kOutsideViews);
    dialogue.admitted.AddAll(ruling->legal);
    return !ruling->outside;
  }

  // One pointer cannot be meant for both sides of a seam. See Seams.
  static void JudgeSides(const abi::Post& post, const PastLaunch& launch, Case& asked,
                         Dialogue& dialogue) {
    const bool across = asked.ruling.kind == RulingKind::kOtherSide;
    const sass::TwinLayout::SlowSite* site = SiteOf(post, launch);
    if ((!across && asked.ruling.kind != RulingKind::kOwnSide) || asked.pointers != 1 ||
        site == nullptr || site->class_index == sass::kNoClass)
      return;
    // The warp's other threads were on the side that the launch's bounds admit.
    const bool beside_own = across && (post.flags & abi::kBesideGood) != 0 &&
                            !BoundsAdmitPartOf(asked.ruling.range, *site, launch);
    dialogue.used_own_side |= !across || beside_own;
    if (across && dialogue.used_own_side) {
      asked.ruling = {RulingKind::kBad};
    } else if (across) {
      dialogue.went_across = post;
    } else if (dialogue.went_across) {
      TheInbox().AddPost(*std::exchange(dialogue.went_across, std::nullopt));
    }
    launch.twin->seams().Note(site->class_index, !dialogue.used_own_side);
  }

  static bool BoundsAdmitPartOf(shadow::Range range, const sass::TwinLayout::SlowSite& site,
                                const PastLaunch& launch) {
    const uint32_t first_range = launch.twin->layout().classes[site.class_index].ranges_offset;
    const Address low = WordAt(launch.parameters, first_range + offsetof(abi::Bounds, low));
    const Address high = WordAt(launch.parameters, first_range + offsetof(abi::Bounds, high));
    return low < high && range.Contains(low);
  }

  static void LookBeyondMap(const abi::Post& post, const std::optional<PastLaunch>& launch,
                            Case& asked, Dialogue& dialogue, Context& context, DeviceHeap* heap) {
    const Address address(post.address);
    std::optional<shadow::Range> range = ForeignRange(address, context);
    if (!range && !asked.was_freed) {
      if (launch && launch->twin->layout().hazards.launches_kernels) {
        range = UnknownMemoryAround(address);
      } else if (heap != nullptr) {
        range = AdmitInHeap(post, launch, dialogue, context, *heap);
      }
    }
    if (range && Address(post.last) < range->end) asked.ruling = {RulingKind::kLegal, *range};
  }

  // As with views, a bad access goes ahead, and the class may then have all the memory around it.
  static std::optional<shadow::Range> AdmitInHeap(const abi::Post& post,
                                                  const std::optional<PastLaunch>& launch,
                                                  Dialogue& dialogue, Context& context,
                                                  DeviceHeap& heap) {
    const shadow::Range access{Address(post.address), Address(post.last) + 1};
    const DeviceHeap::Ruling ruling = heap.Rule(access, dialogue.heap_answered, context);
    if (!ruling.legal.empty()) {
      dialogue.admitted.AddAll(ruling.legal);
      return *std::ranges::find_if(ruling.legal,
                                   [&](shadow::Range each) { return each.Contains(access.begin); });
    }
    const std::optional<shadow::Range> around = UnknownMemoryAround(access.begin);
    if (around && ruling.bad) TheInbox().AddPost(post, abi::kOutsideHeap, ruling.meant);
    if (around && !ruling.bad) TheInbox().NotePartlyChecked(post, launch, kHeapHasNoBounds);
    return around;
  }

  // Why the access cannot be judged, if so.
  static std::string_view Doubt(const Case& asked) {
    if (IsCheckingDisabled()) return kCheckingDisabled;
    return asked.ruling.kind == RulingKind::kForgotten
               ? "it outlived what is known of the allocations at its launch"
               : "";
  }

  absl::flat_hash_map<uint32_t, Dialogue> dialogues_;  // By abi::KeyOf.
  absl::flat_hash_map<uint32_t, Dialogue> older_dialogues_;
  absl::flat_hash_map<std::shared_ptr<Context>, DeviceHeap> heaps_;
};

}  // namespace

void StartAnswering() {
  StartQuietThread([] { Answerer().Run(); });
}

}  // namespace cushadow::launch

#include "launch/monitor/inbox.h"

#include "base/interned.h"
#include "base/locks.h"
#include "base/notice.h"
#include "base/options.h"
#include "base/per_process.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/context.h"
#include "launch/monitor/device_heap.h"
#include "launch/monitor/posts.h"
#include "report/suppressor.h"

namespace cushadow::launch {

void Inbox::AddPost(const abi::Post& post, uint32_t flags, const HeapBlock& meant) {
  const Lock lock(mutex_);
  added_posts_.emplace_back(post, meant).first.flags = flags;
}

bool Inbox::IsNewlyListed(const abi::Post& post, bool retracted) {
  const Lock lock(mutex_);
  ClearIfLarge(listed_);
  return listed_.insert({post.launch, post.replay, retracted}).second;
}

void Inbox::Retract(const abi::Post& post, const std::optional<PastLaunch>& launch,
                    std::string_view reason) {
  if (IsNewlyListed(post, true))
    TheCoverage().Retract(launch ? launch->twin->name() : kForgottenKernel, reason);
}

void Inbox::NotePartlyChecked(const abi::Post& post, const std::optional<PastLaunch>& launch,
                              std::string_view reason) {
  if (IsNewlyListed(post, false))
    TheCoverage().CountPartlyChecked(launch ? launch->twin->name() : kForgottenKernel, reason);
}

// Blame searches the freed allocations, which a bug that stays must not cause at each launch.
bool Inbox::IsRepeat(const abi::Post& post, const PastLaunch& launch) {
  const report::StackId origin =
      post.replay != post.launch ? launch.captured_at : launch.launched_at;
  const report::Kinds suppressed =
      report::TheSuppressor().Suppressed(launch.twin->name(), origin, launch.activity.forward_at);
  const bool waived = suppressed == report::kAllKinds;
  if (!waived && suppressed != 0) return false;
  const auto identity =
      std::tuple(std::string_view(launch.twin->name()), launch.launched_at, origin,
                 launch.activity.forward_at, launch.scope, post.site, waived ? 0 : post.address);
  ClearIfLarge(handled_);
  return !handled_.insert(absl::Hash<std::remove_const_t<decltype(identity)>>()(identity)).second;
}

void Inbox::Sort(const abi::Post& post, int device, const HeapBlock& meant, Visit visit) {
  const std::optional<PastLaunch> launch = TheHistory().Find(post);
  const sass::SiteForm form = FormOf(post, launch);
  if (form.stray_call) {
    if (launch) launch->twin->NoteStrayCall(post.address);
    return Retract(post, launch, "it called a function that its twin did not have");
  }
  if ((post.flags & abi::kUnjudged) != 0)
    return Retract(post, launch, "the host did not answer its question about an access in time");
  if (!launch && (post.flags & abi::kOutsideViews) != 0)
    return Retract(post, launch,
                   "it was forgotten before an access outside its views was reported");
  if ((post.flags & abi::kOutsideHeap) != 0 && !AllMallocsWerePosted())
    return NotePartlyChecked(post, launch, kHeapHasNoBounds);
  if (ProcessOptions().debug_shrink != 0) {
    if (launch && form.space != sass::MemoryAccess::Space::kShared)
      TheCoverage().NoteShrunk(launch->twin->name(), true);
    return;
  }
  if (!launch || !IsRepeat(post, *launch)) visit(post, device, launch, meant);
}

void Inbox::Take(bool last, Visit visit) {
  // Those that were added are sorted after all that twins had posted by then.
  std::vector<std::pair<abi::Post, HeapBlock>> added;
  {
    const Lock lock(mutex_);
    added.swap(added_posts_);
  }
  std::vector<abi::Post> posts;
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    posts.clear();
    if (!context->mailbox().Collect(last, posts)) {
      Notice("kernels found bad accesses faster than they could be reported; some are left out");
      TheCoverage().MarkIncomplete();
    }
    for (const abi::Post& post : posts) Sort(post, context->device(), {}, visit);
  }
  for (const auto& [post, meant] : added) Sort(post, 0, meant, visit);
}

Inbox& TheInbox() { return PerProcess<Inbox>(); }

}  // namespace cushadow::launch

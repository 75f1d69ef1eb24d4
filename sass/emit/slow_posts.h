// What the slow routine tells the host, and asks of it.
#pragma once

#include "sass/emit/slow_writer.h"

namespace cushadow::sass {

// These overwrite w_, x_, y_, kSearching, kTest and kOther.
class SlowPosts : SlowWriter {
 public:
  explicit SlowPosts(const SlowWriter& writer) : SlowWriter(writer) {}

  // Has the host judge the threads with kUnjudged, which stays set where it does not.
  void Ask();

  // Posts the first access with kBad, unless its launch and site have been posted. Overwrites
  // last_.
  void PostBad();

  // Writes one of abi::Notes for the leader's range, whose first byte is in the frame, unless the
  // launch has written that one.
  void Note();

  // Every active thread posts address_ and last_. Overwrites last_.
  void PostHeapCall();

  // Leaves kLeader set in the first of these threads. Overwrites only x_ and kTest.
  void ChooseLeader(Pred among);

  // For Variant::posts_once: makes all threads inactive if the launch has posted.
  void ExcuseIfPosted();

 private:
  void ReadAnswer(Scope scope);
  void PostQuestion();
  void AwaitRound(Label again);
  void LoadKey(Reg part);
  void LoadPlace(Reg dest, Reg key, int bits, int entry_bytes, Reg table);
  void Claim();
  void Post(int ring, int tickets);
  void LoadLaunchMark(Reg dest);
};

}  // namespace cushadow::sass

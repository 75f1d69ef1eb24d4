// Stands in for NCCL. It moves no data: each collective calls back to have a kernel launched, at
// once or at the end of its group.

#include <cstddef>

namespace {

struct Communicator {
  int ranks;
  int rank;
  void (*launch)(void* stream);
};

int groups = 0;
const Communicator* queued = nullptr;
void* queued_on = nullptr;

int Flush() {
  if (groups != 0 || queued == nullptr) return 0;
  queued->launch(queued_on);
  queued = nullptr;
  return 0;
}

int Queue(const Communicator* communicator, void* stream) {
  queued = communicator;
  queued_on = stream;
  return Flush();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter): These are NCCL's.
extern "C" {

int ncclCommCount(const Communicator* communicator, int* ranks) {
  *ranks = communicator->ranks;
  return 0;
}

int ncclCommUserRank(const Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return 0;
}

int ncclGroupStart() {
  ++groups;
  return 0;
}

int ncclGroupEnd() {
  --groups;
  return Flush();
}

int ncclAllReduce(const void*, void*, size_t, int, int, const Communicator* communicator,
                  void* stream) {
  return Queue(communicator, stream);
}

int ncclAllGather(const void*, void*, size_t, int, const Communicator* communicator, void* stream) {
  return Queue(communicator, stream);
}

int ncclSend(const void*, size_t, int, int, const Communicator* communicator, void* stream) {
  return Queue(communicator, stream);
}

int ncclRecv(void*, size_t, int, int, const Communicator* communicator, void* stream) {
  return Queue(communicator, stream);
}

// As NVIDIA's libraries do for their own use. Returns the stream.
void* fakeCreateStream(int (*create)(void** stream, unsigned flags)) {
  void* stream = nullptr;
  create(&stream, 1);
  return stream;
}
}
// NOLINTEND(readability-identifier-naming,readability-named-parameter)

// Unusual ways to get memory, and what a program can learn of it.
#include "legal.h"

constexpr size_t kPage = 2 * kMiB;
constexpr int kInPage = kPage / sizeof(int);

static CUmemGenericAllocationHandle NewPage() {
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemGenericAllocationHandle handle = 0;
  OK(cuMemCreate(&handle, kPage, &properties, 0));
  return handle;
}

static int* Reserve(size_t pages, const void* hint = nullptr) {
  CUdeviceptr base = 0;
  OK(cuMemAddressReserve(&base, pages * kPage, 0, CUdeviceptr(hint), 0));
  return reinterpret_cast<int*>(base);
}

static void Map(int* at, CUmemGenericAllocationHandle handle = NewPage()) {
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                               CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  OK(cuMemMap(CUdeviceptr(at), kPage, 0, handle, 0));
  OK(cuMemSetAccess(CUdeviceptr(at), kPage, &access, 1));
}

__global__ void Stripe(int* data, int first, int stride) {
  data[first + int(blockIdx.x) * stride + int(threadIdx.x)] = blockIdx.x + threadIdx.x;
}
PROGRAM(base_of_a_reservation_is_not_mapped) {
  int* base = Reserve(8);
  for (const int page : {1, 3, 5}) Map(base + page * kInPage);
  Stripe<<<3, 32>>>(base, kInPage, 2 * kInPage);
  Stripe<<<3, 32>>>(base + kInPage, 32, 2 * kInPage);
  return Digest(base + 5 * kInPage, 64);
}

PROGRAM(ring_buffer_mapped_twice) {
  int* base = Reserve(2);
  const CUmemGenericAllocationHandle handle = NewPage();
  Map(base, handle), Map(base + kInPage, handle);
  Stripe<<<1, 64>>>(base, kInPage - 32, 0);
  return Digest(base, 32);
}

PROGRAM(vector_grows_by_reserving_at_its_end) {
  int* base = Reserve(64);
  OK(cuMemAddressFree(CUdeviceptr(base), 64 * kPage));
  OK(Reserve(32, base) != base);
  OK(Reserve(32, base + 32 * kInPage) != base + 32 * kInPage);
  Map(base + 31 * kInPage), Map(base + 32 * kInPage);
  Stripe<<<1, 64>>>(base + 31 * kInPage, kInPage - 32, 0);
  return Digest(base + 32 * kInPage - 32, 64);
}

__global__ void Serve(int* volatile* requests, volatile int* served) {
  for (int i = 0; i < 3; ++i) {
    if (int* buffer = AwaitNonzero(requests + i)) buffer[threadIdx.x] = i + 1;
    __threadfence_system();
    __syncwarp();
    *served = i + 1;
  }
}
PROGRAM(server_gets_pinned_pooled_and_device_memory) {
  int* volatile* requests = PinnedZeros<int*>(3);
  volatile int* served = PinnedZeros(1);
  cudaStream_t stream = NewStream(), other = NewStream();
  int* buffers[3];
  Serve<<<1, 32, 0, stream>>>(requests, served);
  requests[0] = buffers[0] = PinnedZeros(32);
  OK(cudaMallocAsync(&buffers[1], 128, other));
  OK(cudaStreamSynchronize(other));
  requests[1] = buffers[1];
  OK(cudaMalloc(&buffers[2], 128));
  requests[2] = buffers[2];
  return Digest(buffers[0], 32) + Digest(buffers[1], 32) + Digest(buffers[2], 32);
}

__global__ void Gate(const int* open) { AwaitNonzero(open); }
__global__ void Through(int* const* slot) { (*slot)[threadIdx.x] = 4; }
PROGRAM(queued_kernel_gets_later_memory) {
  int *open = PinnedZeros(1), **slot = PinnedZeros<int*>(1);
  cudaStream_t stream = NewStream();
  *slot = Counting(32);
  Through<<<1, 32, 0, stream>>>(slot);
  OK(cudaStreamSynchronize(stream));
  Gate<<<1, 1, 0, stream>>>(open);
  Through<<<1, 32, 0, stream>>>(slot);
  OK(cudaMalloc(slot, 128));
  *static_cast<volatile int*>(open) = 1;
  return Digest(*slot, 32);
}

PROGRAM(buffer_registered_in_eight_pieces) {
  constexpr size_t kPiece = 64 << 10;
  char* host = static_cast<char*>(aligned_alloc(kPiece, 8 * kPiece));
  std::fill_n(host, 8 * kPiece, 0);
  for (int i = 0; i < 8; ++i) OK(cudaHostRegister(host + i * kPiece, kPiece, 0));
  int* data = reinterpret_cast<int*>(host);
  Stripe<<<8, 32>>>(data + 3 * kPiece / 4, -3 * int(kPiece) / 4, kPiece / 4);
  return Digest(data + 7 * kPiece / 4, 32) + data[5];
}

PROGRAM(pitched_volume_and_its_padding) {
  cudaPitchedPtr volume{};
  OK(cudaMalloc3D(&volume, make_cudaExtent(100, 3, 2)));
  OK(cudaMemset3D(volume, 1, make_cudaExtent(volume.pitch, 3, 2)));
  Stripe<<<6, 25>>>(static_cast<int*>(volume.ptr), 0, volume.pitch / 4);
  return Digest(static_cast<char*>(volume.ptr), 6 * volume.pitch);
}

PROGRAM(managed_and_write_combined_memory) {
  int *managed = nullptr, *combined = nullptr;
  cudaStream_t stream = NewStream();
  OK(cudaMallocManaged(&managed, 128, cudaMemAttachHost));
  OK(cudaStreamAttachMemAsync(stream, managed));
  OK(cudaHostAlloc(&combined, 128, cudaHostAllocWriteCombined | cudaHostAllocMapped));
  for (int* each : {managed, combined}) Stripe<<<1, 32, 0, stream>>>(each, 0, 0);
  return Digest(managed, 32) + Digest(combined, 32);
}

PROGRAM(nothing_is_allocated_copied_and_freed) {
  int *none = nullptr, *data = Counting(64);
  OK(cudaMalloc(&none, 0));
  OK(cudaMemcpy(data + 64, none, 0, cudaMemcpyDefault));
  OK(cudaMemsetAsync(data + 64, 0, 0));
  OK(cudaFree(none));
  return Digest(data, 64);
}

PROGRAM(size_of_an_allocation_from_its_attributes) {
  const auto data = CUdeviceptr(Counting(1024));
  size_t sizes[3] = {};
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_RANGE_SIZE;
  void* out = &sizes[2];
  OK(cuMemGetAddressRange(nullptr, &sizes[0], data));
  OK(cuPointerGetAttribute(&sizes[1], attribute, data + 8));
  OK(cuPointerGetAttributes(1, &attribute, &out, data));
  return sizes[0] + 10'000 * (sizes[1] + 10'000 * sizes[2]);
}

// Long enough for blocks to leave the quarantine. `use` gets each block and its size.
template <class Use>
static void ScratchForEachCall(Use use) {
  for (int call = 0; call < 150; ++call) {
    const size_t bytes = 1'500'004 + call % 3 * 4;
    char* scratch = nullptr;
    OK(cudaMalloc(&scratch, bytes));
    use(scratch, bytes);
    OK(cudaFree(scratch));
  }
}

PROGRAM(scratch_of_nearly_equal_sizes) {
  uint64_t sum = 0;
  ScratchForEachCall([&](char* scratch, size_t bytes) {
    size_t size = 0;
    OK(cuMemGetAddressRange(nullptr, &size, CUdeviceptr(scratch)));
    OK(cudaMemset(scratch, 1, bytes));
    Stripe<<<1, 32>>>(reinterpret_cast<int*>(scratch + bytes) - 32, 0, 0);
    sum += size + Digest(scratch + bytes - 256, 256);
  });
  return sum;
}

PROGRAM(each_allocation_has_its_own_attributes) {
  uint64_t last_id = 0, fresh = 0;
  ScratchForEachCall([&](char* scratch, size_t) {
    uint64_t id = 0;
    unsigned synchronous = 0;
    const auto block = CUdeviceptr(scratch);
    OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, block));
    OK(cuPointerGetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    fresh += id > last_id && synchronous == 0;
    last_id = id;
    synchronous = 1;
    OK(cuPointerSetAttribute(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
  });
  return fresh;
}

static cudaMemPool_t NewPool(size_t limit) {
  cudaMemPoolProps properties{cudaMemAllocationTypePinned};
  properties.location.type = cudaMemLocationTypeDevice;
  properties.maxSize = limit;
  cudaMemPool_t pool = nullptr;
  OK(cudaMemPoolCreate(&pool, &properties));
  return pool;
}

PROGRAM(figures_of_a_pool) {
  cudaMemPool_t pool = NewPool(0);
  cudaStream_t stream = NewStream();
  void *kept = nullptr, *passing = nullptr;
  OK(cudaMallocAsync(&kept, 4096, pool, stream));
  for (int round = 0; round < 9; ++round) {
    OK(cudaMallocAsync(&passing, 1000, pool, stream));
    OK(cudaFreeAsync(passing, stream));
  }
  OK(cudaStreamSynchronize(stream));
  uint64_t used = 0, peak = 0;
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &peak));
  return used * 1'000'000 + peak;
}

PROGRAM(pool_is_filled_to_its_limit) {
  cudaMemPool_t pool = NewPool(32 * kMiB);
  cudaStream_t stream = NewStream();
  uint64_t count = 0;
  for (void* block = nullptr; cudaMallocAsync(&block, kMiB / 2, pool, stream) == cudaSuccess;)
    ++count;
  cudaGetLastError();
  return count;
}

"""Usage: correct.py NAME. Correct programs whose memory moves between streams, hosts and pools."""

import ctypes
import sys

import torch
import torch.multiprocessing
import torch.utils.checkpoint


def network(width=256):
    torch.manual_seed(0)
    layers = [
        (torch.nn.Linear(width, width), torch.nn.LayerNorm(width), torch.nn.GELU())
        for _ in range(3)
    ]
    return torch.nn.Sequential(*(torch.nn.Sequential(*layer) for layer in layers))


def loader(**options):
    torch.manual_seed(0)
    return torch.utils.data.DataLoader(torch.randn(1280, 256), batch_size=32, **options)


def train(model, batches, forward=None):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        optimizer.zero_grad()
        loss = (forward or model)(batch).square().mean()
        loss.backward()
        optimizer.step()
    return round(loss.item(), 5)


def data_loader():
    batches = loader(num_workers=2, pin_memory=True)
    return train(network().cuda(), (batch.cuda(non_blocking=True) for batch in batches))


def prefetching():
    def batches():
        side, ready = torch.cuda.Stream(), None
        for batch in loader(pin_memory=True):
            with torch.cuda.stream(side):
                coming = batch.cuda(non_blocking=True).mul(2)
            if ready is not None:
                yield ready
            torch.cuda.current_stream().wait_stream(side)
            coming.record_stream(torch.cuda.current_stream())
            ready = coming

    return train(network().cuda(), batches())


def unrelated_streams():
    """Libraries leave stale pointers in their kernels' arguments, here into the other's tensors."""
    import torchvision

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, batch_first=True)
    jobs = [(torchvision.models.resnet18(), (8, 3, 32, 32)), (layer, (4, 128, 64))]
    jobs = [(model.cuda(), shape, torch.cuda.Stream()) for model, shape in jobs]
    optimizers = [torch.optim.AdamW(model.parameters()) for model, _, _ in jobs]
    torch.cuda.synchronize()
    for step in range(20):
        for (model, shape, stream), optimizer in zip(jobs, optimizers):
            with torch.cuda.stream(stream):
                optimizer.zero_grad()
                with torch.autocast("cuda", torch.bfloat16, enabled=step % 2 == 0):
                    loss = model(torch.randn(shape, device="cuda")).float().square().mean()
                loss.backward()
                optimizer.step()
    torch.cuda.synchronize()


def checkpointing():
    model = network().cuda()

    def forward(batch):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return torch.utils.checkpoint.checkpoint_sequential(
                model, 3, batch, use_reentrant=False
            )

    return train(model, (batch.cuda() for batch in loader()), forward)


def offloading():
    import accelerate

    model = accelerate.cpu_offload(network(), execution_device=torch.device("cuda"))
    with torch.no_grad():
        return round(sum(model(batch.cuda()).sum().item() for batch in loader()), 2)


def double_all(inbox, outbox):
    for tensor in iter(inbox.get, None):
        outbox.put(tensor.mul_(2).sum().item())


def shared_between_processes():
    context = torch.multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.SimpleQueue()
    worker = context.Process(target=double_all, args=(inbox, outbox))
    worker.start()
    sums = []
    for size in (1, 1001, 3_000_001) * 2:
        tensor = torch.ones(size, device="cuda")
        inbox.put(tensor)
        sums.append((outbox.get(), tensor.sum().item()))
    inbox.put(None)
    worker.join()
    return sums


def flax_training():
    import flax.linen
    import jax
    import optax

    linen = flax.linen
    model = linen.Sequential(
        [linen.Conv(8, (3, 3)), linen.gelu, linen.LayerNorm(), linen.Dense(33)]
    )
    batches = [batch.view(32, 8, 8, 4).numpy() for batch in loader()]
    weights, optimizer = model.init(jax.random.key(0), batches[0]), optax.adamw(1e-3)
    state = optimizer.init(weights)

    @jax.jit
    def step(weights, state, batch):
        loss, slope = jax.value_and_grad(lambda w: (model.apply(w, batch) ** 2).mean())(weights)
        change, state = optimizer.update(slope, state, weights)
        return optax.apply_updates(weights, change), state, loss

    losses = []
    for number, batch in enumerate(batches):
        weights, state, loss = step(weights, state, jax.device_put(batch))
        losses += [float(loss)] * (number % 13 == 0)
    return losses[-1] < losses[0]


def cupy_solvers():
    import cupy
    import cupyx.scipy.sparse.linalg

    cupy.random.seed(0)
    results = []
    for size, stream in ((1000, cupy.cuda.Stream.null), (257, cupy.cuda.Stream(non_blocking=True))):
        with stream:
            signal = cupy.asarray(cupy.random.rand(size, 30).get())
            back = cupy.fft.irfft2(cupy.fft.rfft2(signal), signal.shape)
            matrix = cupyx.scipy.sparse.diags([-1.0, 4.0, -1.0], [-1, 0, 1], (size, size), "csr")
            wanted = back[:, 0].copy()
            solvers = cupyx.scipy.sparse.linalg
            for answer in (solvers.spsolve(matrix, wanted), solvers.cg(matrix, wanted)[0]):
                results.append(bool(cupy.allclose(matrix @ answer, signal[:, 0], atol=1e-3)))
    return results


def products_through_pointers():
    """cuBLAS's batched product in half precision. Small integers make it exact."""
    left, right = torch.randint(-2, 3, (2, 16, 256, 256), device="cuda").half()
    wanted, product = right @ left, torch.zeros_like(left)
    tables = torch.tensor([[m.data_ptr() for m in each] for each in (left, right, product)]).cuda()
    half, single, default = 2, 68, -1
    a, b, c = ((ctypes.c_void_p(table.data_ptr()), half, 256) for table in tables)
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    multiply = ctypes.CDLL(f"libcublas.so.{torch.version.cuda.split('.')[0]}").cublasGemmBatchedEx
    for _ in range(4):
        assert not multiply(handle, 0, 0, 256, 256, 256, one, *a, *b, zero, *c, 16, single, default)
        assert torch.equal(product, wanted)
        product.zero_()
    return True


def recurrent():
    """cuDNN runs the layers and directions on streams of its own."""
    torch.manual_seed(0)
    finite = []
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        for both_ways in (False, True):
            model = kind(96, 128, num_layers=3, bidirectional=both_ways).cuda()
            for _ in range(3):
                model(torch.randn(20, 8, 96, device="cuda"))[0].square().mean().backward()
            finite.append(all(bool(each.grad.isfinite().all()) for each in model.parameters()))
    return finite


def two_frameworks():
    import cupy

    total = 0
    for size in (1, 1001, 1 << 20) * 3:
        doubled = cupy.from_dlpack(torch.ones(size, device="cuda")) * 2
        total += (torch.from_dlpack(doubled) + 1).sum().item()
    return total


def numba_arrays():
    import numpy

    numpy.row_stack = numpy.vstack  # Numba still asks for it.
    from numba import cuda

    @cuda.jit
    def double(values):
        at = cuda.grid(1)
        if at < values.size:
            values[at] *= 2

    stream, total = cuda.stream(), 0
    for size in (1, 1001, 70_000):
        values = cuda.to_device(numpy.ones(size), stream)
        double[300, 256, stream](values)
        total += values.copy_to_host().sum()
    return total


def numba_grid_sync():
    import numpy

    numpy.row_stack = numpy.vstack
    from numba import cuda

    @cuda.jit
    def reverse(values):
        at = cuda.grid(1)
        other = values[values.size - 1 - at]
        cuda.cg.this_grid().sync()
        values[at] = other

    values = cuda.to_device(numpy.arange(1024))
    reverse[8, 128](values)
    return values.copy_to_host()[::100].tolist()


def memory_history():
    """Every allocation must be in it, also once blocks have begun to leave the quarantine."""
    for recording in (False, True):
        torch.cuda.memory._record_memory_history("all" if recording else None, context=None)
        for _ in range(3000):
            torch.empty(100, device="cuda")
    actions = [event["action"] for event in torch.cuda.memory._snapshot()["device_traces"][0]]
    return actions.count("alloc"), torch.ones(3, device="cuda").sum().item()


def split_model():
    """Over two devices, if there are two."""
    first, second = torch.device("cuda:0"), torch.device("cuda", torch.cuda.device_count() - 1)
    model = network()
    convolution = torch.nn.Conv1d(4, 4, 3).to(second)
    model[:1].to(first), model[1:].to(second)

    def forward(batch):
        hidden = model[1:](model[:1](batch.to(first)).to(second))
        return convolution(torch.fft.rfft(hidden).abs()[:, :128].view(-1, 4, 32))

    print(second, file=sys.stderr)
    return round(train(model, loader(), forward), 4)


def cache_from_free_memory():
    """In sizes that leave no room for a redzone, with a little work once the card is full."""
    model = network().cuda()
    train(model, [torch.ones(8, 256, device="cuda")])
    piece, spare = 16 << 20, 64 << 20
    count = (torch.cuda.mem_get_info()[0] - spare) // piece
    cache = [torch.empty(piece, dtype=torch.int8, device="cuda") for _ in range(count)]
    for _ in range(50):
        cache.pop(0)
        cache.append(torch.zeros(piece, dtype=torch.int8, device="cuda"))
    return train(model, (batch.cuda() for batch in loader()))


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())

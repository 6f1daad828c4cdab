"""usage: loads.py context|ping|pytorch SECONDS [PING_EVERY]

What real_gpu.py records on the first GPU that CUDA shows:
an idle context, a periodic ping, or PyTorch at full load.
"""

import ctypes
import importlib
import importlib.util
import json
import sys
import time
from collections.abc import Callable
from typing import Any

# About as long as a probe's one token takes.
PING_SECONDS = 0.05
# As much as a small model, so that `usage` counts the card as held.
HELD_BYTES = 2 << 30


def hold_context() -> Callable[[], None]:
    """Makes a context that holds memory, and gives a function that does some work in it."""
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: Any) -> None:
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with {status}")

    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    size = ctypes.c_size_t(min(HELD_BYTES, free.value // 2))
    call("cuMemAlloc_v2", ctypes.byref(memory), size)

    def work() -> None:
        call("cuMemsetD8_v2", memory, 0x55, size)
        # Reading a byte back waits for the work.
        call("cuMemcpyDtoH_v2", ctypes.create_string_buffer(1), memory, ctypes.c_size_t(1))

    return work


def repeat(work: Callable[[], None], seconds: float) -> float:
    """Gives how often it ran in a second."""
    started, count = time.monotonic(), 0
    while count == 0 or time.monotonic() < started + seconds:
        work()
        count += 1
    return count / (time.monotonic() - started)


def ping(seconds: float, every: float) -> None:
    work, started = hold_context(), time.monotonic()
    for count in range(1, round(seconds / every) + 1):
        repeat(work, PING_SECONDS)
        time.sleep(max(0, started + count * every - time.monotonic()))


def pytorch(seconds: float) -> dict[str, float]:
    """Empty without PyTorch. The products are measured once the card is hot, as burn's are."""
    if importlib.util.find_spec("torch") is None:
        return {}
    torch = importlib.import_module("torch")
    size = 8192
    a, b = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    source = torch.randint(0, 255, (1 << 30,), device="cuda", dtype=torch.uint8)
    target = torch.empty_like(source)

    def twenty(operation: Callable[[], Any]) -> Callable[[], None]:
        def work() -> None:
            for _ in range(20):
                operation()
            torch.cuda.synchronize()

        return work

    copies = 20 * repeat(twenty(lambda: target.copy_(source)), seconds / 20)
    repeat(twenty(lambda: a @ b), seconds / 2)
    products = 20 * repeat(twenty(lambda: a @ b), seconds / 2)
    return {
        "memory_gb_per_s": copies * 2 * source.numel() / 1e9,
        "sustained_tflops": products * 2 * size**3 / 1e12,
    }


def main() -> None:
    what, seconds = sys.argv[1], float(sys.argv[2])
    if what == "context":
        hold_context()()
        time.sleep(seconds)
    elif what == "ping":
        ping(seconds, float(sys.argv[3]))
    else:
        print(json.dumps(pytorch(seconds)))


if __name__ == "__main__":
    main()

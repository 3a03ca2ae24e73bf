"""Compile every configuration of every kernel for one architecture, with no GPU.

The ops' own launchers run, under a driver that only names the target. A JSON line is printed for
each kernel that they would launch.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from unbraid.shared.ops._triton import density, slots


class Driver:
    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead(function, *arguments, run=JITFunction.run, **options):
    kernel = run(function, *arguments, **options | {"warmup": True})
    facts = {"name": kernel.name, "hash": kernel.hash, "shared": kernel.metadata.shared}
    print(json.dumps(facts | {"bytes": len(kernel.asm["cubin"])}))


def launch(passes, inputs, *options):
    outputs = passes.forward(*inputs, *options)
    passes.backward(inputs, outputs, outputs, *options)


if __name__ == "__main__":
    triton.runtime.driver.set_active(Driver())
    JITFunction.run = compile_instead
    dtype = getattr(torch, sys.argv[2])
    # Aligned, contiguous tokens are the ones that are pipelined through shared memory.
    for most in [min(slots._TILES)] if "smallest" in sys.argv else slots._TILES:
        q, k = torch.ones(2, most, 1024), torch.ones(2, 256, 1024, dtype=dtype)
        launch(slots.ATTENTION, [q, k, None], 1e-8)
        launch(slots.MIXTURE, [q, q, q[..., 0], k, None], 1e-8, 1e-6)
    if dtype == torch.float32:  # the density's points are whitened into that
        launch(density.DENSITY, [torch.ones(256, 1024), None], 0.5, True)

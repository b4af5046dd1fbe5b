"""The real GPU and TPU compilers, on a machine with neither device. Nothing is ever run.

`make accelerators` runs this folder twice, with no network: once in an environment that has the
CUDA plugin and once in one that has libtpu. `TARGET` says which this is.

    compiled = compile_for_target(program.to_jax(), *program.inputs)
    compiled.assert_stays_on_device()
"""

import functools
import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

TARGET = "tpu" if importlib.util.find_spec("libtpu") else "gpu"

# NVIDIA's published figures for an H100 SXM, by the names of XLA's device description.
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 84_978_434_048,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}


@dataclass(frozen=True)
class Compiled:
    """What the compiler made, as optimised HLO."""

    text: str
    temporary_bytes: int = 0

    def shapes_of(self, opcode):
        """The result shape of each such instruction anywhere, such as `f32[256,128]`."""
        return re.findall(rf"= \(?(\w+\[[\d,]*\])[^=]*? {opcode}\(", self.text)

    def count(self, opcode):
        """How many such instructions there are anywhere: `while`, `scatter`, `all-reduce`, ..."""
        return len(re.findall(rf" {opcode}(?:-start)?\(", self.text))

    @property
    def kernels(self):
        """The fusions and library calls at the top level."""
        top_level = Compiled(self.text.partition("\nENTRY")[2])
        return top_level.count("fusion") + top_level.count("custom-call")

    @property
    def host_calls(self):
        """Whatever needs the CPU: callbacks, host transfers and tracer's native kernels."""
        targets = re.findall(r'custom_call_target="([^"]*)"', self.text)
        transfers = re.findall(r" (?:infeed|outfeed)\(|is_host_transfer=true", self.text)
        return [name for name in targets if re.search("callback|^tracer_", name)] + transfers

    def assert_stays_on_device(self):
        assert not self.host_calls, f"the {TARGET} executable calls the host: {self.host_calls}"


def compile_for_target(function, *arguments, specs=None, rough=False, donated=()):
    """Compile `function`. Each argument is anything with `.shape` and `.dtype`, or a tree of such.

    With `specs`, a `PartitionSpec` for each argument, it is compiled for all of `target_mesh()`.
    `rough` cuts short the compiler's search for the fastest code. `donated` holds positions.
    """
    mesh = target_mesh() if specs else Mesh(target_devices()[:1], ("data",))

    def describe(argument, spec):
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(tuple(leaf.shape), leaf.dtype, sharding=sharding),
            argument,
            is_leaf=lambda node: hasattr(node, "shape"),
        )

    specs = specs or [PartitionSpec()] * len(arguments)
    described = [describe(*pair) for pair in zip(arguments, specs, strict=True)]
    options = {"exec_time_optimization_effort": -1.0, "memory_fitting_effort": -1.0}
    with jax.enable_x64(True):  # as tracer compiles
        lowered = jax.jit(function, donate_argnums=donated).lower(*described)
    compiled = lowered.compile(options if rough else None)
    return Compiled(compiled.as_text(), compiled.memory_analysis().temp_size_in_bytes)


def target_mesh():
    """Four chips on one axis, `data`."""
    return Mesh(np.array(target_devices()), ("data",))


@functools.cache
def target_devices():
    """Four H100s or four TPU v5e chips that exist only for the compiler."""
    require_isolation()
    if TARGET == "tpu":
        return topologies.get_topology_desc("v5e:2x2", "tpu").devices
    nvidia = importlib.util.find_spec("nvidia")
    for root in nvidia.submodule_search_locations if nvidia else []:
        for ptxas in Path(root).glob("*/bin/ptxas"):
            os.environ["PATH"] = f"{ptxas.parent}{os.pathsep}{os.environ['PATH']}"
    figures = " ".join(f"{name}: {figure}" for name, figure in H100.items())
    config = f'platform_name: "CUDA" gpu_device_info {{ {figures} }}'
    topology = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x4")
    return topology.devices


def require_isolation():
    """With a network, the TPU compiler would look for a cloud's metadata server."""
    routes = Path("/proc/self/net/route").read_text().splitlines()[1:]
    is_prepared = os.environ.get("JAX_PLATFORMS") == "cpu" and "TPU_SKIP_MDS_QUERY" in os.environ
    if routes or not is_prepared:
        raise RuntimeError("These tests must run with no network. Use `make accelerators`.")

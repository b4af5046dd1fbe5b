"""Counts what a call costs: compiles, reads of the device, XLA calls and Python frames."""

import contextlib
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np


@contextlib.contextmanager
def compiles():
    """Collects one item for each XLA compile."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@contextlib.contextmanager
def device_reads():
    """Collects the shape of each JAX array that is read into Python or NumPy.

    `jax.transfer_guard` sees none of this on a CPU, whose memory is the host's.
    """
    seen = []

    def counted(function):
        def read(array, *args, **kwargs):
            if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
                seen.append(array.shape)
            return function(array, *args, **kwargs)

        return read

    cls = type(jax.device_put(0))
    with contextlib.ExitStack() as stack:
        for owner, name in [(np, "asarray"), (np, "array"), (np, "ravel"), (cls, "item")]:
            stack.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
        yield seen


@contextlib.contextmanager
def as_on_an_accelerator():
    """Makes tracer treat the CPU's arrays as it does those that the host cannot read for free."""
    with mock.patch("tracer.core.storage.HOST_PLATFORMS", set()), on_engine("xla"):
        yield


def on_engine(name):
    """As with `TRACER_EAGER` set to `name`."""
    return mock.patch("tracer.core.eager.on_numpy.engine.engine.uses_numpy", name == "auto")


def forget_sizes():
    """Makes eager mode run at exact sizes again, as in a new process."""
    from tracer.core.eager import free_kernels, free_sizes

    if free_sizes.HISTORY._patterns.items():
        kernels = free_sizes.KERNELS.kernels
        for (op, key), kernel in kernels.items():
            op.kernels.clear()
            if kernel.at_capacity is not None:
                kernels.discard((op, key))
        free_kernels.LADDER.__init__()
    free_sizes.HISTORY.__init__()


def xla_calls(f, *args):
    """The name of each jitted function that the call runs, as JAX's profiler saw it."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            f(*args)
        (path,) = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        events = [event for plane in planes for line in plane.lines for event in line.events]
    calls, end = [], 0
    for event in sorted(events, key=lambda event: event.start_ns):
        if event.name.startswith("PjitFunction(") and event.start_ns >= end:  # they come nested
            calls.append(event.name.removeprefix("PjitFunction(").removesuffix(")"))
            end = event.end_ns
    return calls


def frames(f, *args):
    """The code object of each Python frame that the call runs."""
    seen = []
    sys.setprofile(lambda frame, event, arg: event == "call" and seen.append(frame.f_code))
    try:
        f(*args)
    finally:
        sys.setprofile(None)
    return seen

"""Captures a call with as many of its changing sizes free as the function allows.

Most of what stands in the way is settled where it is met, by a guard or by fixing that size. What
is left shows only in the finished trace: an op that cannot run at a capacity, or any other failure
that the call itself would not have. Sizes are then fixed one at a time, and in the end all are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tracer.ir.block import Source as Line
from tracer.ir.sizes import names_in
from tracer.jit.capture import Capture
from tracer.jit.launch import require_capacities
from tracer.jit.symbolic.size_profile import Obstacle, SizeProfile
from tracer.sizes import NoRule


@dataclass
class _Attempt:
    found: Capture
    fault: BaseException | None
    line: Line | None
    sizes: list[str]  # the variables that the host knows
    is_free: bool

    @property
    def progress(self) -> tuple[bool, bool, int]:
        ops = self.found.trace.speculation.root.ops
        return self.fault is None, self.found.plan is not None, len(ops)


def capture_freely(capture: Callable[[], Capture], profile: SizeProfile) -> Capture:
    """`capture` makes one attempt, under what `profile` says."""
    profile.start_call()
    found = _Search(capture, profile).run()
    if found.error is not None:
        profile.forget_call()
    return found


class _Search:
    def __init__(self, capture: Callable[[], Capture], profile: SizeProfile) -> None:
        self._capture, self._profile = capture, profile

    def run(self) -> Capture:
        attempt, exact = self._attempt(), None
        while attempt.fault is not None and attempt.is_free and attempt is not exact:
            exact = exact or self._exact(attempt)
            if exact.found.plan is None:
                # If sizes have nothing to do with it, the looser guards save tracing each one.
                is_alike = attempt.found.problem and str(attempt.fault) == str(exact.fault)
                return attempt.found if is_alike else exact.found
            attempt = self._with_fewer(attempt) or exact
        if attempt.fault is None:
            self._profile.remember_obstacles()
        return attempt.found

    def _attempt(self) -> _Attempt:
        found = self._capture()
        graph = found.trace.graph
        fault = found.error or found.problem
        line = found.error_line if found.problem is None else found.problem.source
        if found.plan is not None and graph.has_free_sizes:
            try:
                require_capacities(found.plan)
            except Exception as error:
                fault = error
                line = error.op.source if isinstance(error, NoRule) and error.op else None
        return _Attempt(found, fault, line, list(graph.sizes.variables), graph.has_free_sizes)

    def _exact(self, failed: _Attempt) -> _Attempt:
        """With no size free. Those that values decide stay so if they can."""
        profile = self._profile
        before, profile.frees = (profile.frees, profile.groups), False
        attempt = self._attempt() if failed.sizes else failed
        if attempt.fault is not None and attempt.is_free:
            profile.counts = False
            attempt, profile.counts = self._attempt(), True
        profile.frees, profile.groups = before
        return attempt

    def _with_fewer(self, attempt: _Attempt) -> _Attempt | None:
        """An attempt that gets further with one size fixed, or None once all of them are."""
        profile, fault = self._profile, attempt.fault
        groups, fixed = profile.groups, dict(profile.fixed_now)
        reason, suspects = "the code needs its value", attempt.sizes
        if isinstance(fault, NoRule):
            reason = f"{fault.op.type if fault.op else 'an op'} cannot run at a capacity"
            named = {name for dim in fault.dims for name in names_in(dim)}
            suspects = [name for name in suspects if name in named] or suspects
        obstacle = Obstacle(reason, attempt.line)
        for name in reversed(suspects) if len(attempt.sizes) > 1 else ():
            profile.fix([name], obstacle)
            after = self._attempt()
            if after.progress > attempt.progress or len(suspects) == 1:
                return after
            profile.groups, profile.fixed_now = groups, dict(fixed)
        profile.fix(suspects, obstacle)
        return None if len(suspects) == len(attempt.sizes) else self._attempt()

"""The interpreter's state during one attempt to capture a call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NoReturn

from tracer.core.tensor import Tensor
from tracer.ir.block import Source as Line
from tracer.jit.errors import Unsupported
from tracer.jit.frontend.syntax import FunctionNode
from tracer.jit.guards.builder import Guards
from tracer.jit.kinds import TraceOnly
from tracer.jit.symbolic.graph import GraphBuilder
from tracer.jit.symbolic.overlay import Overlay
from tracer.jit.symbolic.profile import Profile
from tracer.jit.symbolic.readback import Readback
from tracer.jit.symbolic.speculation import Variable

Args = Sequence[object]
Kwargs = Mapping[str, object]

# The errors that the interpreter raises only where Python would.
_MODELLED = (AttributeError, LookupError, NameError, ArithmeticError, StopIteration)


@dataclass
class Scope:
    """Local variables by name. None marks a name that was declared global."""

    variables: dict[str, Variable | None]
    parent: Scope | None


@dataclass(eq=False)
class Closure(TraceOnly):
    """A function that traced code defined, inside the real function `origin`."""

    node: FunctionNode
    scope: Scope | None
    origin: FunctionType
    default: Callable[[str], Any]  # a parameter's default value, or UNBOUND

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise Unsupported("a function defined here is called by code that cannot be traced")


@dataclass
class Activation:
    """A traced function that is running, and the line that it has come to."""

    function: Closure
    line: int


class Trace:
    """What every handler is given: the graph that it builds, and what Python itself would track.

    See GraphBuilder for `must_capture` and `guarded`.
    """

    def __init__(self, profile: Profile, must_capture: bool, guarded: bool) -> None:
        self.profile, self.must_capture, self.guarded = profile, must_capture, guarded
        self.guards = Guards()
        self.graph = GraphBuilder(self.guards, profile, must_capture, guarded)
        self.tracker, self.speculation = self.graph.tracker, self.graph.speculation
        self.overlay = Overlay(self.tracker, self.speculation)
        self.graph.numbers.guarded = guarded
        self.readback = Readback(self.graph)
        self.fresh = self.speculation.fresh

        self.closures: dict[int, Closure] = {}  # by the id of a real function
        self.class_attributes: dict[tuple[int, str, int], object] = {}
        self.members: dict[int, tuple[object, dict[str, Variable]]] = {}  # new objects' `__slots__`
        self.generators: set[object] = set()  # paused where they have cleanup to do
        self.rolled: list[Hashable] = []  # loops that became one op though they could be unrolled
        self.loops = 0  # loop statements that are running
        self.limits: list[Any] = []  # what the running loop's tests hold a count or a size to
        self.greater: list[Any] = []  # ints and sizes from which a loop may count down
        self.tests_loop = False  # whether a condition that may end that loop is being evaluated
        self.stack: list[Activation | None] = []  # None for a generator or a comprehension
        self.reads: list[object] | None = None  # the outside tensors and containers, if wanted
        self.watched: dict[
            Tensor, object
        ] = {}  # tensors that a custom backward reads, and their data
        self.has_early_backward = False  # whether one has read outside state ahead of its time
        self.catching = 0  # the open `try` blocks that have handlers
        self.handling: list[BaseException] = []  # the exceptions of the open `except` blocks
        self.raised: tuple[int, Line | None] = (0, None)  # the latest exception's id and line
        self._genuine: list[Exception] = []
        self._doubtful: list[Exception] = []

    @contextlib.contextmanager
    def running(self, call: Activation | None) -> Iterator[None]:
        self.stack.append(call)
        try:
            yield
        finally:
            self.stack.pop()

    def genuine(self, error: Exception) -> Exception:
        """Note that the real call would raise `error` too."""
        self._genuine.append(error)
        return error

    def doubt(self, error: Exception) -> None:
        """Note that a free size may have caused `error`, where the true one would not."""
        if not isinstance(error, AttributeError):
            self._doubtful.append(error)

    def is_doubtful(self, error: BaseException) -> bool:
        return any(error is x for x in self._doubtful)

    def will_read_message(self, error: BaseException) -> None:
        """The interpreter words these errors in its own way."""
        is_ours = isinstance(error, AttributeError | NameError) and error.__traceback__ is not None
        if is_ours and not any(error is x for x in self._genuine):
            raise Unsupported(f"the text of a caught {type(error).__name__} is read")

    def will_catch(self, error: Exception) -> None:
        """A handler must not hide an error that only tracing causes."""
        is_modelled = isinstance(error, _MODELLED) and not self.is_doubtful(error)
        if not is_modelled and not any(error is x for x in self._genuine):
            raise Unsupported(f"{error!r} is caught", "Test for the case instead.")

    def close(self) -> None:
        """Let go of the user's objects now, rather than when the cycle collector next runs."""
        for part in (self.readback, self.overlay, self.tracker, self.speculation, self.graph, self):
            vars(part).clear()

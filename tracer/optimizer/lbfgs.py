"""Limited-memory BFGS. It works on all parameters as one vector, and decides in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracer.core.modes import enable_grad, require_python
from tracer.core.tensor import Tensor, from_host
from tracer.nn.clip import GradientClip
from tracer.nn.nests import map_structure
from tracer.nn.utils.vectors import ravel_all, vector_to_parameters
from tracer.optimizer.base import Decay, Optimizer, Parameters, state_dtype
from tracer.optimizer.line_search import Trial, strong_wolfe
from tracer.optimizer.lr import LRScheduler
from tracer.tensor.creation import zeros_like


class LBFGS(Optimizer):
    """Steps by the curvature that the last `history_size` steps have shown.

    One `step(closure)` makes up to `max_iter` of them, and stops once it has called `closure`
    `max_eval` times, or the gradient or the change is within its tolerance. `line_search_fn` is
    None or "strong_wolfe".
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters)
        if (
            weight_decay
            or grad_clip
            or [list(group) for group in self._param_groups] != [["params"]]
        ):
            raise NotImplementedError(
                "LBFGS has no weight_decay, grad_clip or groups: its gradient must be that of the "
                "loss. Add a penalty to the loss instead."
            )
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is None or 'strong_wolfe', not {line_search_fn!r}.")
        if history_size < 1:
            raise ValueError(f"history_size must be at least 1, not {history_size}.")
        self.max_iter, self.history_size = max_iter, history_size
        self.max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.line_search_fn = line_search_fn
        # `history` holds (move, change of the gradient, their product), oldest first. `last` is
        # the latest move and the gradient before it.
        self.state: dict[str, Any] = {"func_evals": 0, "n_iter": 0, "history": [], "last": None}

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Minimise `closure`, which clears the gradients, calls `backward` and returns the loss.

        Returns its first loss.
        """
        require_python("LBFGS decides by the values of the loss")
        self._require_same_parameters()
        state, parameters = self.state, [p for p in self._parameter_list if not p.stop_gradient]
        budget = state["func_evals"] + self.max_eval

        def evaluate() -> tuple[Tensor, Tensor]:
            state["func_evals"] += 1
            with enable_grad():
                loss = closure()
            return loss, _flat([zeros_like(p) if p.grad is None else p.grad for p in parameters])

        def at(step: float) -> Trial:
            vector_to_parameters(origin + step * direction, parameters)
            loss, gradient = evaluate()
            return Trial(step, float(loss), float(gradient.dot(direction)), gradient)

        first_loss, gradient = evaluate()
        loss = float(first_loss)
        for left in reversed(range(self.max_iter)):
            if _largest(gradient) <= self.tolerance_grad:
                break
            direction, step = self._direction(gradient), self.get_lr()
            if not state["n_iter"]:
                step *= min(1.0, 1 / float(gradient.abs().sum()))
            state["n_iter"] += 1
            start = Trial(0.0, loss, float(gradient.dot(direction)), gradient)
            if start.slope > -self.tolerance_change:
                break
            origin, reach, found = _flat(parameters), _largest(direction), start._replace(step=step)
            if self.line_search_fn is not None:
                found = strong_wolfe(at, start, step, self.tolerance_change / reach)
            elif left:  # the next call evaluates the last move
                found = at(step)
            move = found.step * direction
            vector_to_parameters(origin + move, parameters)
            state["last"] = [move, gradient]
            change = min(found.step * reach, abs(found.loss - loss))
            if change < self.tolerance_change or state["func_evals"] >= budget:
                break
            loss, gradient = found.loss, found.gradient
        return first_loss

    def _direction(self, gradient: Tensor) -> Tensor:
        """Minus the estimated inverse Hessian times `gradient`, by the two-loop recursion."""
        history, last = self.state["history"], self.state["last"]
        if last is not None:
            move, change = last[0], gradient - last[1]
            if (curvature := float(move.dot(change))) > 1e-10:
                history[:] = [*history, [move, change, curvature]][-self.history_size :]
            self.state["last"] = None
        direction, shares = -gradient, []
        for move, change, curvature in reversed(history):
            shares.append(move.dot(direction) / curvature)
            direction = direction - shares[-1] * change
        if history:
            _, change, curvature = history[-1]
            direction = direction * (curvature / change.dot(change))
        for (move, change, curvature), share in zip(history, reversed(shares)):
            direction = direction + (share - change.dot(direction) / curvature) * move
        return direction

    def minimize(self, *args: Any, **kwargs: Any) -> Any:
        """Not supported: LBFGS has to evaluate the loss again."""
        raise NotImplementedError("LBFGS has no minimize. Call step(closure).")

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the history and the schedule."""
        return {**super().state_dict(), "state": map_structure(lambda x: x, self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave. If it does not fit, nothing changes."""
        size = sum(p.size for p in self._parameter_list if not p.stop_gradient)

        def loaded(item: Any) -> Any:
            if not isinstance(item, Tensor | np.ndarray):
                return item
            if list(item.shape) != [size]:
                raise ValueError(f"LBFGS has {size} numbers to train, not {list(item.shape)}.")
            return from_host(np.asarray(item))

        if set(state_dict.get("state", ())) != set(self.state):
            raise ValueError("LBFGS.set_state_dict: the state is not from tracer's LBFGS.")
        state = map_structure(loaded, state_dict["state"])
        super().set_state_dict({key: x for key, x in state_dict.items() if key != "state"})
        self.state = state


def _flat(tensors: list[Tensor]) -> Tensor:
    vector: Tensor = ravel_all(*tensors)
    return vector.astype(state_dtype(vector))


def _largest(vector: Tensor) -> float:
    return float(vector.abs().max())

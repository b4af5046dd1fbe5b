"""What all optimizers share: parameter groups, the learning rate, state and checkpoints."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tracer.core.dispatch import copies_of
from tracer.core.dtypes import DType, float32, float64
from tracer.core.errors import located
from tracer.core.modes import require_python, traceable
from tracer.core.tensor import Tensor, adopt_host, assign_all
from tracer.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, GradientClip
from tracer.nn.restoring import restored
from tracer.optimizer import paddle_state
from tracer.optimizer.lr import LRScheduler
from tracer.optimizer.update import Unseen, apply_update, clear_gradients
from tracer.regularizer import L1Decay, L2Decay

Parameters: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Decay: TypeAlias = float | L1Decay | L2Decay | None

_SCHEDULE = "LR_Scheduler"


class Optimizer:
    """The base of the optimizers.

    `parameters` is a list of tensors, or of groups: dicts with `params` and any of
    `learning_rate` (a factor on the optimizer's), `weight_decay`, `grad_clip` and the optimizer's
    own hyper-parameters. A step clips, then adds the decay, then applies the rule. It skips
    parameters that are frozen or have never had a gradient, and tables whose sparse one is cleared.
    """

    _changing = ("_learning_rate",)
    _op: ClassVar[str]
    _group_keys: ClassVar[tuple[str, ...]] = ()
    _unseen: Unseen = "move"

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        require_python("an optimizer is created")
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = _checked_rate(learning_rate)
        self._learning_rate = learning_rate
        self.regularization = weight_decay
        self._grad_clip = grad_clip
        self._param_groups = self._read_groups(parameters)
        self._parameter_list: list[Tensor] = [p for g in self._param_groups for p in g["params"]]
        self._check_parameters()
        self._sizes = tuple(len(group["params"]) for group in self._param_groups)
        self._state_names: tuple[str, ...] = ()
        self._state: list[list[Tensor]] = []
        self._masters: dict[int, Tensor] = {}
        self._counts: Tensor | None = None
        self._ratios: tuple[float, ...] | None = None
        self._exempt: tuple[int, ...] = ()
        for group in self._param_groups:
            _clip_rule(group.get("grad_clip", grad_clip))
            _decay_rule(group.get("weight_decay"))
        _decay_rule(weight_decay)

    def _read_groups(self, parameters: Parameters) -> list[dict[str, Any]]:
        who = type(self).__name__
        if parameters is None or isinstance(parameters, Tensor | Mapping | set | frozenset):
            raise TypeError(
                f"{who}: parameters must be a list of tensors or of dicts, such as "
                f"model.parameters(), not {type(parameters).__name__}."
            )
        items: list[Any] = list(parameters)
        if not items or not all(isinstance(item, dict) for item in items):
            return [{"params": items}]
        known = ("params", "learning_rate", "weight_decay", "grad_clip", *self._group_keys)
        for group in items:
            unknown = [key for key in group if key not in (*known, "name")]
            if unknown or "params" not in group:
                problem = f"has the unknown key {unknown[0]!r}" if unknown else "lacks 'params'"
                raise ValueError(f"{who}: a parameter group {problem}. Keys: {', '.join(known)}.")
            members = group["params"]
            if isinstance(members, set | frozenset):
                raise TypeError(f"{who}: a group's params must be a list; a set has no order.")
            group["params"] = [members] if isinstance(members, Tensor) else list(members)
            for parameter in group["params"]:
                if isinstance(parameter, Tensor):
                    self._join_group(parameter)
        return items

    def _join_group(self, parameter: Any) -> None:
        """As in Paddle, a group's settings replace those from a ParamAttr."""
        parameter.optimize_attr = {"learning_rate": 1.0}
        parameter.regularizer = None

    def _check_parameters(self) -> None:
        who = type(self).__name__
        if not self._parameter_list:
            raise ValueError(f"{who}: parameters is empty.")
        seen: dict[int, int] = {}
        defaults = {"regularizer": None, "need_clip": True}
        for i, parameter in enumerate(self._parameter_list):
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{who}: parameter {i} is a {type(parameter).__name__}.")
            if parameter._edge is not None:
                raise ValueError(
                    f"{who}: parameter {i} is computed from other tensors, so it gets no gradient."
                    " Pass those, or detach() it and set stop_gradient=False."
                )
            if seen.setdefault(id(parameter), i) != i:
                raise ValueError(
                    f"{who}: parameters {seen[id(parameter)]} and {i} are the same tensor. "
                    "List each once."
                )
            for name, default in {"optimize_attr": {"learning_rate": 1.0}, **defaults}.items():
                if not hasattr(parameter, name):
                    setattr(parameter, name, default)

    def _make_state(
        self, names: Sequence[str], multi_precision: bool = False, counted: bool = False
    ) -> None:
        """Give every parameter zeros for each name, and if `counted` a count of its steps."""
        self._state_names = tuple(names)
        self._state = [[zeros_for(p) for p in self._parameter_list] for _ in names]
        if multi_precision:
            # Any parameter may yet be cast to half precision. Untouched zeros take no memory.
            self._masters = dict(enumerate(map(zeros_for, self._parameter_list)))
        if counted:
            self._counts = state_tensor(np.zeros(len(self._parameter_list), np.int32))

    def _settings(self, group: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """For one group: the rule's numbers, and its options as (name, value) pairs."""
        return (), ()

    def _group_decay(self, group: dict[str, Any]) -> Decay:
        decay: Decay = group.get("weight_decay")
        return self.regularization if decay is None else decay

    def step(self) -> None:
        """Update the parameters from their gradients, all at once or not at all."""
        self._step(None)

    def _require_same_parameters(self) -> None:
        groups = [
            group["params"] if isinstance(group, dict) else () for group in self._param_groups
        ]
        _require_same(self._parameter_list, groups, self._sizes)

    def _step(self, proceed: Tensor | None) -> None:
        parameters: list[Any] = self._parameter_list
        groups = []
        clips = False
        self._require_same_parameters()
        for group, size in zip(self._param_groups, self._sizes):
            clip = _clip_rule(group.get("grad_clip", self._grad_clip))
            decay = _decay_rule(self._group_decay(group))
            numbers, options = self._settings(group)
            ratio = group.get("learning_rate", 1.0)
            groups.append((size, ratio, clip, decay, numbers, options, self._unseen))
            clips = clips or clip is not None
        ratios = [p.optimize_attr["learning_rate"] for p in parameters]
        if self._ratios is not None:
            ratios = [own * given for own, given in zip(ratios, self._ratios)]
        apply_update(
            self._op,
            parameters,
            self._state,
            self._masters,
            self._counts,
            self.get_lr(),
            proceed,
            groups,
            ratios,
            [None if p.regularizer is None else _decay_rule(p.regularizer) for p in parameters],
            [p.need_clip for p in parameters] if clips else None,
            self._exempt,
        )

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make the gradients read as zeros, or as None. Either way their memory is freed."""
        clear_gradients(self._parameter_list, set_to_zero)

    clear_gradients = clear_grad

    def minimize(
        self,
        loss: Tensor,
        startup_program: None = None,
        parameters: None = None,
        no_grad_set: None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`step()`, under its older name. As in Paddle, call `loss.backward()` first.

        Returns an empty list and the (parameter, gradient) pairs.
        """
        if startup_program is not None or parameters is not None or no_grad_set is not None:
            raise NotImplementedError(
                "minimize takes only the loss. To leave a parameter out, set its stop_gradient."
            )
        if not isinstance(loss, Tensor):
            raise TypeError(f"minimize: the loss must be a Tensor, not {type(loss).__name__}.")
        self.step()
        pairs = [(p, p.grad) for p in self._parameter_list if not p.stop_gradient]
        return [], [(p, gradient) for p, gradient in pairs if gradient is not None]

    def get_lr(self) -> float:
        """The learning rate that the next step will use."""
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Change the learning rate. Nothing is compiled again."""
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr: this optimizer takes its learning rate from a schedule.")
        self._learning_rate = _checked_rate(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"Expected an LRScheduler, got {type(scheduler).__name__}.")
        self._learning_rate = scheduler

    def _named_state(self) -> dict[str, Tensor]:
        named = {
            f"{name}.{i}": tensor
            for name, column in zip(self._state_names, self._state)
            for i, tensor in enumerate(column)
        }
        for i, master in self._masters.items():
            if self._parameter_list[i].dtype.itemsize == 2:
                named[f"master.{i}"] = master
        return named if self._counts is None else {**named, "steps": self._counts}

    def _betas(self, group: dict[str, Any]) -> list[float]:
        names = [name for name in ("beta1", "beta2") if hasattr(self, f"_{name}")]
        return [float(group.get(name, getattr(self, f"_{name}"))) for name in names]

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the schedule. Keys go by position, as in `moment1.0`."""
        named = self._named_state()
        state: dict[str, Any] = dict(zip(named, copies_of(list(named.values()))))
        if isinstance(self._learning_rate, LRScheduler):
            state[_SCHEDULE] = self._learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Load what `state_dict` gave, here or in Paddle. If it does not fit, nothing changes.

        Paddle's goes by the parameters' names, such as `linear_0.w_0`.
        """
        require_python("an optimizer's state is loaded")
        who = f"{type(self).__name__}.set_state_dict"
        own, rate = self._named_state(), self._learning_rate
        given = {key: item for key, item in state_dict.items() if key != _SCHEDULE}
        if paddle_state.is_paddle_state(given):
            betas = [self._betas(group) for group in self._param_groups for _ in group["params"]]
            parameters, names = self._parameter_list, self._state_names
            given = paddle_state.by_position(given, own, parameters, names, betas)
        missing = [key for key in own if key not in given]
        unexpected = [key for key in given if key not in own]
        if isinstance(rate, LRScheduler) and _SCHEDULE not in state_dict:
            missing.append(_SCHEDULE)
        if missing or unexpected:
            raise ValueError(
                f"{who}: {len(missing)} keys are missing {missing[:3]} and {len(unexpected)} are "
                f"unexpected {unexpected[:3]}. The state must come from the same kind of "
                "optimizer, with the same parameters in the same order."
            )
        loaded = [restored(x, np.asarray(given[key]), key) for key, x in own.items()]
        for (key, old), new in zip(own.items(), loaded):
            if old.shape != new.shape:
                raise ValueError(f"{who}: {key} should have shape {old.shape}, not {new.shape}.")
        if isinstance(rate, LRScheduler):
            rate.set_state_dict(state_dict[_SCHEDULE])
        assign_all(list(own.values()), loaded)


@traceable
def _require_same(parameters: list[Tensor], groups: list[Any], sizes: tuple[int, ...]) -> None:
    listed = [parameter for group in groups for parameter in group]
    is_same = tuple(map(len, groups)) == sizes and len(listed) == len(parameters)
    if not is_same or any(map(operator.is_not, listed, parameters)):
        raise RuntimeError(
            located(
                "Parameters and groups cannot be added to an optimizer, removed or replaced. Make "
                "a new one, or list them all at first and set stop_gradient on those that wait."
            )
        )


def state_tensor(array: np.ndarray) -> Tensor:
    """A tensor that takes over `array` and lives from step to step."""
    tensor = adopt_host(array)
    tensor.persistable = True
    return tensor


def state_dtype(parameter: Tensor) -> DType:
    return float64 if parameter.dtype == float64 else float32


def zeros_for(parameter: Tensor) -> Tensor:
    return state_tensor(np.zeros(parameter.shape, state_dtype(parameter)))


def _checked_rate(rate: object) -> float:
    if isinstance(rate, (int, float)):
        return rate * 1.0  # float() would pin a number that a compiled step keeps variable
    if isinstance(rate, np.floating):
        return float(rate)
    raise TypeError(
        f"The learning rate must be a number or an LRScheduler, not {type(rate).__name__}. "
        "Parameters go in by name: parameters=model.parameters()."
    )


def _clip_rule(clip: GradientClip | None) -> tuple[Any, ...] | None:
    if clip is None:
        return None
    # A subclass's own clipping could not run inside the update, so it is refused.
    if type(clip) not in (ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue):
        raise TypeError(
            "grad_clip must be a ClipGradByGlobalNorm, ClipGradByNorm or ClipGradByValue, not "
            f"{type(clip).__name__}. For another rule, change each .grad before step()."
        )
    rule: tuple[Any, ...] = clip._rule()
    return rule


def _decay_rule(decay: Decay) -> tuple[str, Any] | None:
    if decay is None:
        return None
    if isinstance(decay, (L1Decay, L2Decay)):
        return decay._kind, decay._coeff
    if not isinstance(decay, (int, float, Tensor)):
        raise TypeError(
            f"weight_decay must be a number, L1Decay or L2Decay, not {type(decay).__name__}."
        )
    return "l2", decay

"""Every public function, class and method takes Paddle's arguments, in its order."""

import inspect
import re
import typing
from types import ModuleType

import paddle

import tracer

# What `keywords` adds to a function.
ADDED = {"out", "device", "requires_grad", "pin_memory", "size"}
# Arguments for Paddle's compiler, its debugging and its old static mode.
NOT_TAKEN = {"dump_backward_graph_path", "nccl_config", "return_names", "new_para_name_checker"}
OWN_SIGNATURES = [
    r".*static\.nn\.sequence_(conv|pool)|.*to_static",  # docs/from-paddle.md has these
    r".*(TranslatedLayer|ProcessMesh)\.__init__|.*LBFGS\.minimize",
    r".*DataParallel\.state_dict|.*\.(Tensor|Parameter)\.to",  # these take `*args`
    r".*functional\.interpolate",  # Paddle's overload leaves out `antialias`, which it takes
    r".*(Pool1D|Fold|Unfold|ResponseNorm|initializer\.\w+)\.forward",  # another argument name
    r".*Sequential\.(append|extend|insert)",  # likewise
    r".*\.(Tensor|Parameter)\.(bitwise_\w+_|cumprod_|repeat|view)",
]


def pairs(path, ours, theirs, seen):
    """The callables that both have, by their paths."""
    if isinstance(ours, ModuleType):
        names = getattr(ours, "__all__", ())
    elif inspect.isclass(ours):
        names = [name for name in dir(ours) if name[0] != "_" or name == "__init__"]
    else:
        if inspect.isfunction(ours) and inspect.isfunction(theirs):
            yield path, ours, theirs
        return
    if ours not in seen:
        seen.add(ours)
        for name in names:
            if (other := getattr(theirs, name, None)) is not None:
                yield from pairs(f"{path}.{name}", getattr(ours, name, None), other, seen)


def mismatch(ours, theirs, is_method):
    own, wanted = (list(inspect.signature(f).parameters.values()) for f in (ours, theirs))
    own, wanted = own[is_method:], [p for p in wanted[is_method:] if p.name not in NOT_TAKEN]
    taken = {p.name for p in own} | (ADDED if hasattr(ours, "__wrapped__") else set())
    named = [p.name for p in wanted if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if missing := [name for name in named if name not in taken]:
        return f"lacks {missing}"
    first, second = ([p.name for p in ps if p.kind < p.VAR_POSITIONAL] for ps in (own, wanted))
    first = ["size" if name == "shape" and "size" in second else name for name in first]
    return None if first[: len(second)] == second else f"takes {first}, not {second}"


def fault(ours, theirs, is_method):
    """Where Paddle's takes `*args`, its overloads tell the forms, and ours must show one."""
    forms = typing.get_overloads(inspect.unwrap(theirs)) or [theirs]
    found = [mismatch(ours, form, is_method) for form in forms]
    return mismatch(ours, theirs, is_method) or (all(found) and found[0])


def test_every_signature_takes_paddles_arguments():
    found = list(pairs("tracer", tracer, paddle, set()))
    assert len(found) > 1000
    faults = [
        f"{path} {text}"
        for path, ours, theirs in found
        if not any(re.fullmatch(pattern, path) for pattern in OWN_SIGNATURES)
        and (text := fault(ours, theirs, path.split(".")[-2][0].isupper()))
    ]
    assert not faults, "\n".join(faults)


def test_state_dict_takes_both_of_paddles_forms():
    def listed(framework):
        layer = framework.nn.Sequential(framework.nn.Linear(2, 3))
        states = [
            layer.state_dict(None, True, "a.", keep_vars=False),
            layer.state_dict(use_hook=False),
            layer.state_dict(None, "b."),
            layer.state_dict(prefix="c.", keep_vars=True),
        ]
        return [[(name, x.stop_gradient) for name, x in state.items()] for state in states]

    assert listed(tracer) == listed(paddle)

"""What `to_static` calls without looking inside is marked, so moving a file cannot change it."""

from types import FunctionType

import pytest

import tracer
import tracer.nn.functional as F
from tracer.jit.kinds import is_traceable


def functions_of(owner):
    members = {name: getattr(owner, name, None) for name in getattr(owner, "__all__", dir(owner))}
    members = {name: getattr(x, "fget", getattr(x, "__func__", x)) for name, x in members.items()}
    return {name: x for name, x in members.items() if type(x) is FunctionType}


@pytest.mark.parametrize(
    "owner", [tracer.Tensor, tracer.Ragged, F, tracer.linalg, tracer.geometric], ids=repr
)
def test_every_operation_on_tensors_is_traceable(owner):
    functions = functions_of(owner)
    unmarked = {name for name, x in functions.items() if not is_traceable(x)} - {"_repr_html_"}
    assert functions and not unmarked, "Put `__traceable__ = True` in their module or package."


def test_a_users_module_cannot_mark_itself_traceable():
    namespace = {"__traceable__": True, "__name__": "tracer.tensor.mine", "__package__": "tracer"}
    exec("def f(x): return x", namespace)
    assert not is_traceable(namespace["f"])


def test_layers_and_functions_that_call_user_code_are_not_traceable():
    assert not any(map(is_traceable, [tracer.nn.Linear.forward, tracer.no_grad, tracer.to_static]))

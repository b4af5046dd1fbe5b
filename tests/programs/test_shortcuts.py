"""A chain of residual blocks is computed once, with the eager results."""

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.runtime.executable import optimised


@pytest.mark.parametrize("backward_inside", [True, False])
def test_shortcuts_are_kept_and_give_the_eager_gradients(backward_inside):
    tracer.seed(0)
    convolution, images = nn.Conv2D(16, 16, 1), tracer.randn([4, 16, 32, 32])

    def forward(x):
        for _ in range(4):
            x = F.relu(convolution(x) * 0.1 + x)
        loss = x.mean()
        if backward_inside:
            loss.backward()
        return loss

    static, found = tracer.to_static(forward, full_graph=True), []
    for function in (forward, static):
        convolution.clear_gradients()
        loss = function(images)
        if not backward_inside:
            loss.backward()
        found.append([loss.item(), *convolution.weight.grad.flatten().tolist()])

    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-6)
    types = [op.type for op in optimised(static.program(images)).ops]
    assert types.count("kept_relu") == 3 and types.count("kept_relu_grad") == 3 * backward_inside

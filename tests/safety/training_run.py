"""A small training run whose state is partly packed and partly in buffers of its own."""

import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import nn

MODES = ["eager", "whole", "deferred", "not donated"]


class Run:
    def __init__(self, mode, shift=None):
        """With `shift`, the Program computes the tokens from those given, and has to check them."""
        tracer.seed(0)
        self.model = nn.Sequential(
            nn.Embedding(600, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)
        )
        self.opt = tracer.optimizer.Adam(0.01, parameters=self.model.parameters())
        self.defer, self.shift = mode == "deferred", shift
        if mode != "eager":
            self.step = tracer.to_static(self.step, None, not self.defer, donate=mode == "whole")

    def step(self, tokens, labels):
        if self.defer:
            np.random.rand()
        self.opt.clear_grad()
        if self.shift is not None:
            tokens, labels = [(x + float(self.shift)).astype("int64") for x in (tokens, labels)]
        loss = F.cross_entropy(self.model(tokens), labels)
        loss.backward()
        self.opt.step()
        return loss

    def train(self, tokens=(1, 5, 7, 9), labels=(0, 1, 2, 0)):
        return self.step(tracer.to_tensor(list(tokens)), tracer.to_tensor(list(labels)))

    def state(self):
        """Every weight and all of the optimizer's state, as bytes."""
        tensors = [*self.model.state_dict().values(), *self.opt.state_dict().values()]
        return b"".join(x.numpy().tobytes() for x in tensors if isinstance(x, tracer.Tensor))

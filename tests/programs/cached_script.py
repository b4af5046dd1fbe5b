"""Trains eagerly and in both tiers, and prints its losses and what it had to compile."""

import json

import jax
import numpy as np

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

events = []
jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
tracer.seed(0)
table, head = nn.Embedding(9, 4, sparse=True), nn.Linear(4, 2)
optimizer = tracer.optimizer.Adam(parameters=[*table.parameters(), *head.parameters()])
batch = Ragged.from_list([[1, 2], [3]])


def predict(batch):
    x = F.dropout(F.sequence_pool(table(batch), "max"))
    first, second = x, x * 2
    if x.sum() > 0:
        first, second = second + 1, first
    return head(first - second)


def step(predict):
    loss = predict(batch).sum()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


losses = [
    tracer.to_static(step, full_graph=True)(predict),
    step(tracer.to_static(predict, full_graph=True)),
    tracer.to_static(lambda x: (np.random.rand(), head(x).sum())[1])(tracer.ones([4])),
]
counts = {name: sum(x.endswith(name) for x in events) for name in ("use_cache", "cache_hits")}
print(json.dumps({"losses": [x.item() for x in losses], **counts}))

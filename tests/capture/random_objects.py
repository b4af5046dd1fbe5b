"""Random programs that are dense in containers and objects: made, shared and changed in branches.

They are run as `random_programs.py` runs its own, with its `--objects` flag.
"""


def statements(writer):
    """Simple statements on `box`, `twin`, `items`, `pair`, `node`, `maybe` and `layer`."""
    tensor, pick = writer.tensor(1), writer.pick
    name, table = pick("a", "b", "c"), pick("box", "twin", "node.table", "state.table")
    return [
        *[f"{table} = {{'t': {tensor}}}"] * 3,
        f"{table}['t'] = {tensor}",
        f"{table} = {pick('box', 'twin', 'node.table', 'dict(box)')}",
        "box, twin = twin, box",
        f"{name} = {table}['t']",
        f"items = {pick(f'[{tensor}]', f'[{name}, {tensor}]', 'items[::-1]', 'list(pair[1])')}",
        f"pair = ({pick('k', 'word', 'None', '0.5')}, {pick('items', f'[{tensor}]')})",
        f"pair[1][0] = {tensor}",
        f"{name} = pair[1][-1] * len(pair[1])",
        f"node = Node({tensor}, {pick('box', 'node.table', f'dict(t={name})')})",
        f"node.value = {tensor}",
        f"{name} = tracer.tanh(node.value + {name})",
        f"maybe = {pick('None', name, f'[{name}]', f'[{tensor}]', f'({name}, k)')}",
        f"{name} = {name} if maybe is None else maybe[0] + {name}",
        f"layer = {pick('left', 'right', 'tracer.sin')}",
        f"{name} = layer({name})",
        f"items = {pick('items + [c]', 'items.copy()', '[*items]', '[t * 0.5 for t in items]')}",
        f"items = {pick('list(box.values())', 'list(reversed(items))', 'list(deque(items))')}",
        f"items[:] = {pick('pair[1]', f'[{name}] * len(items)')}",
        f"{table} |= {pick('box', 'twin')}",
        f"{table} = {pick('{**box}', 'twin.copy()', 'dict(zip(box, items))', 'box | twin')}",
        f"{table}.update({pick('twin', f't={name}', '**box')})",
        f"{name} = {pick('sum(items)', 'tracer.stack(items).mean(0)', 'tracer.add_n(pair[1])')}",
        f"{name} = {pick('first(*items)', 'first(**box)', 'next(iter(twin.values()))', 'get()')}",
        f"{name}, *_ = {pick('items', 'tuple(pair[1])', 'box.values()')}",
        f"get = {pick('partial(first, c)', 'lambda t=items: t[0]', 'partial(box.get, *box)')}",
        f"items = [{name}]; get = partial(items.__getitem__, 0)",
        f"k += {pick('len(items)', 'isinstance(maybe, list)', 'bool(maybe)', 'len(str(word))')}",
        f"k += {pick('box is twin', 'pair[1] is items', 'node.table is box')}",
    ]


PRELUDE = """
from collections import deque
from functools import partial

def first(t, *rest):
    return t

class Node:
    def __init__(self, value, table):
        self.value, self.table = value, table
"""
LOCALS = [
    "twin, pair, node, layer = box, (0, [c]), Node(b, {'t': b}), left",
    "state.table, get = {'t': c}, lambda: a",
]
RESULT = "box, twin, items, pair, node.value, node.table, state.table"

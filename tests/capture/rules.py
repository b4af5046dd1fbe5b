"""The tables of `test_rules.py`: uses of every built-in that the interpreter handles, and operands.

A use is a statement or an expression on the operand `v`. `box` and `table` are outside containers,
`log` notes effects in order, and `n` is a number that changes between calls.
"""

WORLD = """
import collections, copy, enum, functools, itertools, math, operator, typing
from collections import OrderedDict, defaultdict, deque
import numpy as np

log, box, table, n = [], [3, 1], {2: 5}, 1

first = operator.itemgetter(0)

def note(item):
    log.append(item)
    return item

def lazy():
    for i in (2, 0, 1):
        yield note(i + len(box) - 2 + len(table) - 1)

def lazy_pairs():
    for i in (7, 8):
        yield i, note(len(table))

def failing(item):
    return 1 // item

def tried(iterator):
    try:
        return next(iterator, None)
    except ZeroDivisionError:
        return "failed"

class Counting:
    at = 0
    def __iter__(self):
        return self
    def __next__(self):
        self.at += 1
        if note(self.at) > 3:
            raise StopIteration
        return self.at

class Indexed:
    def __len__(self):
        return 2  # with no note: how often CPython asks, as a hint, depends on its version
    def __getitem__(self, i):
        return note([n, 0][i])

class Mapped(Indexed):
    def keys(self):
        return note([0, 1])

class Number:
    def __index__(self):
        return note(n)
    def __float__(self):
        return note(n / 2)

class Backwards(list):
    def __iter__(self):
        return iter(note(self[::-1]))

class Shifted(list):
    def __getitem__(self, i):
        return note(super().__getitem__(i))
    def __reversed__(self):
        return iter([n])

class Adding(list):
    def __radd__(self, other):
        return note([n])
    def append(self, item):
        super().append(note(item) + n)

class Doubling(OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, note(value) * 2)

class Defaulting(dict):
    def __missing__(self, key):
        return note(n)
    def get(self, key, default=None):
        return note(-n)
    def update(self, *args):
        note("update")

class Full(set):
    def __contains__(self, item):
        return note(n > 1)

class Pair(typing.NamedTuple):
    a: int
    b: int
    def __repr__(self):
        return f"<{n}>"

class Short(collections.namedtuple("Short", "a b")):
    def __len__(self):
        return note(1)

class Half(float):
    def __mul__(self, other):
        return note(n)

class Plain(enum.IntEnum):
    ONE = 1

class Odd(enum.IntEnum):
    ONE = 1
    def __bool__(self):
        return note(n > 1)
    def __add__(self, other):
        return note(n)
    def __neg__(self):
        return note(n)
    def __int__(self):
        return note(n)
    def __str__(self):
        return str(note(n))
    def __eq__(self, other):
        return note(n > 1)
    def __hash__(self):
        return 1

class Proxy:
    __class__ = property(lambda self: dict if n > 1 else list)
"""

# Each is made outside before every call, and also inside the function.
OPERANDS = """
[2, 0, n] | (n, 0) | deque([n, 0], 3) | "ab"[:n] | range(n) | [(1, n), (0, 2)]
[0.1] * 9 + [n / 10]
{16, 8, 0, 3, 1} | {16, 8, 0, n} | frozenset([16, 8, 24, n]) | {1: n, 0: 2} | OrderedDict(a=n)
defaultdict(int, {0: n}) | {1: n}.values() | {n: 1, 0: 2}.items() | table.keys() | box | table
lazy() | lazy_pairs() | Counting() | Indexed() | Mapped() | Number()
Backwards([n, 0]) | Shifted([n, 0]) | Adding([n]) | Doubling() | Defaulting({1: 2}) | Full([0])
Pair(n, 0) | Short(n, 0) | Half(n) | Plain.ONE | Odd.ONE | Proxy()
n | n / 3 | None | np.float32(n / 3) | np.uint8(n)
"""

USES = """
list(v) | tuple(v) | list(set(v)) | list(frozenset(v)) | dict(v) | list(deque(v, 2)) | [*v] | {**v}
len(v) | bool(v) | not v | sum(v) | sum(v, 0.5) | math.prod(v) | any(v) | all(v) | sorted(v)
min(v) | max(v, key=note, default=7) | max(v, 1) | min(v, 1, default=0) | sorted(v, key=note)
functools.reduce(lambda a, b: note(b), v) | functools.reduce(operator.add, v, 0)
next(iter(v)) | iter(v) is v | list(reversed(v)) | list(enumerate(v, n)) | list(enumerate(box, v))
list(zip(v, v)) | list(zip(box, v, strict=True)) | list(map(note, v)) | list(filter(None, v))
it = map(failing, v); r = [tried(it), tried(it), tried(it)] | type(map(note, v)).__name__
list(itertools.chain(v, v)) | list(itertools.accumulate(v)) | list(itertools.islice(v, 1))
list(itertools.islice(box, v)) | list(itertools.product(v, box)) | list(itertools.pairwise(v))
list(itertools.zip_longest(v, box, fillvalue=n)) | list(itertools.repeat(1, v))
list(itertools.combinations(v, 2)) | list(itertools.permutations(v, 1))
next(itertools.cycle(v)) | next(itertools.count(v)) | a, b = v; r = b | a, *r = v | list(range(v))
0 in v | v in box | v in table | v[0] | v[::-1] | box[v] | table[v] | box[slice(v)]
v[0] = n; r = v[0] | del v[0]; r = len(v) | box[:1] = v | table[v] = 1 | {v: 1}[v]
box.extend(v) | box.extend(box[-1] + x for x in v if len(box) < 9) | box.insert(v, 9) | box.pop(v)
box.index(v)
box.count(v) | box.remove(v) | box.sort(key=lambda x: len(box) * x) | r = box; r += v
table.update(v) | r = table; r |= v | table.get(v) | table.setdefault(v, 1) | dict.fromkeys(v)
v.append(n); r = v[-1] | v.pop() | v.get(0) | list(v.copy()) | v.clear(); r = len(v)
list(v.items())
v.add(n + 32); r = list(v) | v.discard(0); r = sorted(v) | v.reverse(); r = list(v) | v.popitem()
v.rotate(n); v.appendleft(4); r = v.popleft()
v.move_to_end("a"); r = list(v.keys()), list(v.values())
list({n, 24}.union(v)) | {0, n}.isdisjoint(v) | {n}.issubset(v) | {0, n}.issuperset(v)
list({n, 0}.intersection(v)) | list({n, 8}.difference(v)) | list({n}.symmetric_difference(v))
s = {n}; s.update(len(s) + x for x in v); r = list(s) | list(v & {0, 8, 16, n})
v + 1 | v * 2 | box + v | box * v | -v | v == 1 | v == box | [v] == [1] | v < 2 | v is box
pow(v, 2)
pow(v, 3, 7)
abs(v) | round(v) | int(v) | float(v) | operator.index(v) | math.sqrt(v) | math.fsum(v)
divmod(v, 2)
chr(v), bin(v), hex(v), oct(v) | ord(v) | bytes(v) | complex(v) | np.sum(v) | np.array(v).tolist()
str(v)[:4] | repr([v])[:5] | format(v, "3") | ("%s" % (v,))[:4] | "-".join(v) | "{:>3}".format(v)
isinstance(v, dict) | issubclass(type(v), (int, list)) | callable(v) | v.__class__.__name__
hasattr(v, "keys") | getattr(v, "at", n) | setattr(v, "at", n); r = dict(vars(v)); delattr(v, "at")
id(v) == id(box) | list(copy.copy(v)) | len(typing.cast(list, v)) | functools.partial(len, v)()
operator.getitem(v, 0) | operator.setitem(table, v, 1) | operator.delitem(box, v)
operator.contains(v, 0) | operator.truth(v), operator.not_(v) | operator.call(len, v)
operator.is_(v, box), operator.is_not(v, None) | operator.iadd(box, v)
operator.inv(v), operator.abs(v)
operator.concat(box, v) | operator.iconcat(box, v) | operator.itemgetter(0, n - 1)(v) | first(v)
operator.attrgetter("real.imag")(v) | operator.methodcaller("count", n)(v)
iter(v).__iter__().__next__()
g = (note(x) for x in v); r = g.send(None), g.__next__(); g.close()
"""


def cells(text):
    return [cell for line in text.strip().splitlines() for cell in line.split(" | ")]

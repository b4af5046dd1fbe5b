"""The file of a Program: what every release must open, and what none may be fooled by."""

import copy
import inspect
import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from saved_models import WEIGHTS, TrueDtypes, assert_is_everything

import tracer
from tracer.core.registry import OPS
from tracer.storage import tensor_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIXTURE = FIXTURES / "program_v1.program.safetensors"
_, DOCUMENT, ARRAYS = tensor_file.read(FIXTURE, "Program", 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.program.safetensors"


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_still_opens_in_both_modes_with_its_checks(version):
    loaded = tracer.jit.load(FIXTURES / f"program_v{version}")
    sequences = [[1, 4], [], [0, 2, 2]]

    assert_is_everything(loaded, WEIGHTS, sequences, 1)
    assert_is_everything(loaded, WEIGHTS, sequences, -1)
    with tracer.no_grad():
        with pytest.raises(OverflowError, match="extra is too large"):
            loaded(tracer.Ragged.from_list(sequences), np.full((3, 2), 101, "float32"))
        with pytest.raises(IndexError, match=r"out of range.*\(at saved_models.py:\d+\)"):
            loaded(tracer.Ragged.from_list([[5], [], []]), np.ones((3, 2), "float32"))
    assert_is_everything(loaded.train(), WEIGHTS, sequences, 1)
    assert loaded.state_dict()["norm._mean"].tolist() != WEIGHTS["norm._mean"]


def test_version_2_has_true_dtypes(path):
    tracer.jit.save(TrueDtypes(), path, TrueDtypes.SPEC)
    ids, x, z = np.array([987654321987]), np.array([1 + 2**-40]), np.array([1 + 2j], "complex64")
    expected = [ids % 1000 + 2**40, ids.astype("int32"), x - 1, z * np.array([2**-40 + 1j]) + 1j]
    for name in (path, FIXTURES / "program_v2_dtypes"):
        for found, wanted in zip(tracer.jit.load(name)(ids, x, z), expected, strict=True):
            np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


def test_the_weights_open_in_any_safetensors_reader():
    arrays = safetensors.numpy.load_file(FIXTURE)
    assert {name: arrays[name].tolist() for name in WEIGHTS} == WEIGHTS


def signature_faults(line):
    """Why an op written as `name operands required optional=` would no longer load."""
    name, count, *attributes = line.split()
    if name not in OPS:
        return ["it is gone"]
    signature, faults = inspect.signature(OPS[name].function), []
    operands = [None] * (9 if count == "*" else int(count))
    for given in (attributes, [x for x in attributes if not x.endswith("=")]):
        try:
            signature.bind(*operands, **{x.rstrip("="): None for x in given})
        except TypeError as error:
            faults.append(str(error))
    return faults


def line_for(name):
    parameters = inspect.signature(OPS[name].function).parameters.values()
    kinds = [x.kind for x in parameters]
    operands = sum(kind < inspect.Parameter.VAR_POSITIONAL for kind in kinds)
    named = [x for x in parameters if x.kind is x.KEYWORD_ONLY]
    count = "*" if inspect.Parameter.VAR_POSITIONAL in kinds else str(operands)
    return " ".join([name, count, *[x.name + "=" * (x.default is not x.empty) for x in named]])


@pytest.mark.parametrize("version", [1, 2])
def test_no_op_or_attribute_disappears(version):
    """An op may be added, and so may an attribute or an operand that has a default."""
    lines = (FIXTURES / f"program_v{version}_ops.txt").read_text().splitlines()
    faults = {line: found for line in lines if (found := signature_faults(line))}
    assert len(lines) > 200 and faults == {}


@pytest.mark.parametrize("line", ["vanished 1", "cast 1 type", "cast 1", "cast 2 dtype"])
def test_the_check_of_ops_can_fail(line):
    assert signature_faults(line) and not signature_faults(line_for("cast"))


def changed(change):
    """Writes the fixture with a change to its document, and a true checksum."""

    def write(path):
        document = copy.deepcopy(DOCUMENT)
        change(document, document["eval"]["block"]["ops"])
        tensor_file.write(path, "Program", 1, document, ARRAYS)

    return write


def first_op(**fields):
    return changed(lambda document, ops: ops[0].update(fields))


def sized(text):
    return first_op(out=[["float32", [text]]])


def nested(depth):
    return {"block": {"inputs": [], "outputs": [], "ops": [{**NOTHING, "attrs": {"a": depth}}]}}


NOTHING = {"op": "assign", "in": [], "out": [], "attrs": {}, "diff": []}
DEEP = None
for _ in range(65):
    DEEP = nested(DEEP)
SPLIT = {"op": "split", "attrs": {"sections": 10**9, "axis": 0}}


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda p: p.write_bytes(FIXTURE.read_bytes()[:-1]), "cut short"),
        (lambda p: p.write_bytes(FIXTURE.read_bytes()[:500]), "cut short"),
        (lambda p: p.write_bytes(FIXTURE.read_bytes()[:-1] + b"!"), "checksum"),
        (lambda p: p.write_bytes(FIXTURE.read_bytes().replace(b"sum", b"max")), "checksum"),
        (lambda p: tensor_file.write(p, "Program", 3, DOCUMENT, ARRAYS), "version 3.*Upgrade"),
        (lambda p: tracer.save({}, p), "a checkpoint, not a Program"),
        (lambda p: safetensors.numpy.save_file(ARRAYS, p), "only tensors.*tracer.load"),
        (lambda p: tensor_file.write(p, "Program", 1, DOCUMENT, {}), "malformed.*embed.weight"),
        (changed(lambda document, ops: document.update(x64=1)), "where a bool belongs"),
        (first_op(op="of_the_future"), "no op 'of_the_future'. Upgrade"),
        (first_op(attrs={"axis": None, "keepdim": False, "new": 1}), "max cannot take"),
        (first_op(out=[["int32", []]]), "declares the outputs"),
        (first_op(**{"in": [99]}), "item 99 of 10"),
        (first_op(**SPLIT), "1000000000 tensors"),
        (first_op(attrs={"a": DEEP}), "nested more than 64"),
        (first_op(out=[["float32", [1] * 33]]), "more than 32 axes"),
        (first_op(out=[["float32", [2**21] * 2]]), "would have the shape"),
        (changed(lambda document, ops: ops.extend([0] * 200_000)), "more than 200,000 ops"),
        (sized("9^9^9^9"), "cannot be worked out"),
        (sized("print(1, 2)"), "cannot be worked out"),
        (sized("(" * 4000 + "1" + ")" * 4000), "cannot be worked out"),
        (changed(lambda d, _: d["eval"].update(errors=[["SystemExit", ""]])), "SystemExit"),
        (changed(lambda d, _: d["names"].append(["__class__", 0])), "not free for a weight"),
    ],
)
def test_a_bad_file_names_its_cause(path, write, cause):
    write(path)
    with pytest.raises(ValueError, match=rf"Cannot load .*model\.program\.safetensors: .*{cause}"):
        tracer.jit.load(path.parent / "model")


def test_a_missing_file_and_the_wrong_loader_are_named(path):
    with pytest.raises(FileNotFoundError, match=r"model\.program\.safetensors"):
        tracer.jit.load(path.parent / "model")
    (path.parent / "model.pdiparams").touch()
    with pytest.raises(ValueError, match="a Program of Paddle's"):
        tracer.jit.load(path.parent / "model")
    with pytest.raises(ValueError, match=r"a Program, not a checkpoint.*jit\.load"):
        tracer.load(FIXTURE)


def places(node):
    keys = range(len(node)) if type(node) is list else node if type(node) is dict else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


ODD = [None, True, -1, 0, 1, 2, 10**9, 2**70, 0.5, "", "x", "float16", [], {}, [[]], {"size": "0"}]


def mutant(rng):
    """The fixture's document with one part removed, repeated, or replaced by another."""
    document = json.loads(json.dumps(DOCUMENT | {"train": None}))
    everywhere = list(places(document))
    (node, key), (other, position) = rng.sample(everywhere, 2)
    match rng.randrange(5):
        case 0:
            del node[key]
        case 1 if type(node) is list:
            node.insert(key, node[key])
        case 2:
            node[key] = copy.deepcopy(other[position])
        case 3 if type(node[key]) is str:
            node[key] = rng.choice(sorted(OPS)) + "_grad" * rng.randrange(2)
        case _:
            node[key] = rng.choice(ODD)
    return document


def fuzz(path, seeds):
    """How many mutants are refused. Anything but a ValueError that names the file escapes."""
    refused = 0
    for seed in seeds:
        tensor_file.write(path, "Program", 1, mutant(random.Random(seed)), ARRAYS)
        try:
            tracer.jit.load(path)
        except ValueError as error:
            assert str(path) in str(error) and len(str(error)) < 1000, seed
            refused += 1
    return refused


def test_a_mutated_program_loads_or_is_refused_by_name(path):
    assert 200 < fuzz(path, range(250)) < 250

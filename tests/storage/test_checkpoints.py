import argparse
import collections
import contextlib
import errno
import hashlib
import io
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
import tracer.nn.functional as F
from tracer import Ragged, Tensor, nn
from tracer.storage import atomic, tensor_file

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint_v1.safetensors"


def every_kind():
    return {
        "model": {"0.weight": tracer.to_tensor([[1.5, -2.0]]), "0.bias": tracer.to_tensor(3)},
        "half": tracer.to_tensor([1.0, 0.5], "bfloat16"),
        "array": np.array([2**40, -1]),
        "scalar": np.float32(0.25),
        "tokens": Ragged.from_list([[4, 8], []]),
        7: [None, True, 2**100, -0.0, float("nan"), float("-inf"), "é", b"\x00\xff"],
        (1, "key"): ({}, []),
    }


def described(item):
    if isinstance(item, Ragged):
        return "Ragged", item.dtype, item.to_list()
    if isinstance(item, Tensor | np.ndarray | np.generic):
        return type(item), item.dtype.name, tuple(item.shape), repr(item.tolist())
    if isinstance(item, dict):
        return dict, [(described(k), described(x)) for k, x in item.items()]
    if isinstance(item, list | tuple):
        return type(item), [described(x) for x in item]
    return type(item), repr(item)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.pdparams"


def test_every_kind_of_value_comes_back_and_version_1_still_opens(path):
    tracer.save(every_kind(), path)
    assert described(tracer.load(path)) == described(every_kind())
    first = every_kind()  # the first release wrote its int64 tensors as int32
    first["model"]["0.bias"] = first["model"]["0.bias"].astype("int32")
    first["tokens"] = first["tokens"].astype("int32")
    assert described(tracer.load(FIXTURE)) == described(first)


def wide_kinds():
    values = {"int32": 7, "float64": 1 + 2**-40, "complex64": 1 - 2j, "complex128": 2**-40 + 1j}
    tensors = {name: tracer.to_tensor([x], name) for name, x in values.items()}
    return tensors | {"ragged": Ragged.from_list([[0.1], []], "float64"), "number": 1 - 0.1j}


def test_version_2_keeps_64_bits_and_complex_numbers(path):
    tracer.save(wide_kinds(), path)
    assert described(tracer.load(path)) == described(wide_kinds())
    assert described(tracer.load(FIXTURE.with_stem("checkpoint_v2"))) == described(wide_kinds())
    assert safetensors.numpy.load_file(path)["complex64"].tolist() == [[1, -2]]


ATOMS = (
    st.none()
    | st.complex_numbers()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
)
ARRAYS = st.builds(
    lambda shape, dtype, view: view(
        np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    ),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([*sorted(tensor_file.DTYPES), ">f4"]),
    st.sampled_from([np.asarray, np.transpose, lambda x: x[::-2] if x.ndim else x]),
)
KEYS = st.sampled_from(["a", "a.a", "", "0", 0, None, "__metadata__", "dict", "\ud800", ("a", 1)])
TREES = st.recursive(
    ATOMS | ARRAYS,
    lambda x: st.lists(x, max_size=3) | st.tuples(x, x) | st.dictionaries(KEYS, x, max_size=4),
)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(TREES)
def test_any_tree_comes_back(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree"
    tracer.save(tree, path)
    assert described(tracer.load(path)) == described(tree)


def test_state_dicts_are_plain_safetensors_both_ways(path):
    state = nn.Sequential(nn.Linear(2, 3)).state_dict()
    tracer.save(state, path)
    arrays = safetensors.numpy.load_file(path)
    assert {k: x.tolist() for k, x in arrays.items()} == {k: x.tolist() for k, x in state.items()}
    safetensors.numpy.save_file({"w": np.ones(2, tracer.bfloat16), "ids": np.arange(2)}, path)
    loaded = tracer.load(path)
    assert (loaded["w"].dtype, loaded["ids"].tolist()) == ("bfloat16", [0, 1])
    safetensors.numpy.save_file({"ids": np.array([2**40])}, path)
    assert tracer.load(path)["ids"].tolist() == [2**40]
    safetensors.numpy.save_file({"ids": np.array([2**40], "uint64")}, path)
    assert tracer.load(path)["ids"].tolist() == [2**40]
    assert tracer.load(path, return_numpy=True)["ids"] == 2**40


def test_a_header_whose_length_reads_like_a_pickle_is_still_safetensors(path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).ljust(0x480)
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\x07")
    assert tracer.load(path)["w"].tolist() == [7]


def test_a_resumed_run_gives_the_losses_of_one_that_never_stopped(path):
    data = tracer.io.TensorDataset([np.random.default_rng(0).normal(size=(8, 4))])

    def start(seed):
        tracer.seed(seed)
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout(0.5))
        decay = tracer.optimizer.lr.CosineAnnealingDecay(0.1, 9)
        schedule = tracer.optimizer.lr.LinearWarmup(decay, 2, 0, 0.1)
        return model, tracer.optimizer.AdamW(schedule, parameters=model.parameters()), schedule

    def train(model, optimizer, schedule):
        for _ in range(2):
            for (x,) in tracer.io.DataLoader(data, batch_size=4, shuffle=True):
                loss = F.mse_loss(model(x), x)
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                schedule.step()
                yield loss.item()

    first, second = start(0), start(1)
    list(train(*first))
    tracer.save([first[0].state_dict(), first[1].state_dict(), tracer.get_rng_state()], path)
    expected = list(train(*first))
    for restore, state in zip(
        [second[0].set_state_dict, second[1].set_state_dict, tracer.set_rng_state],
        tracer.load(path),
    ):
        restore(state)
    assert list(train(*second)) == expected


def test_every_cut_and_every_altered_byte_is_refused_by_name(path):
    good = FIXTURE.read_bytes()
    altered = [good[:i] + bytes([good[i] ^ 1 << i % 8]) + good[i + 1 :] for i in range(len(good))]
    for bad in [*altered, *(good[:i] for i in range(len(good))), good + b"\n"]:
        path.write_bytes(bad)
        with pytest.raises(ValueError, match=r"Cannot load .*run\.pdparams: \w+"):
            tracer.load(path)


def forge(path, document, version="1", kind="checkpoint"):
    """A file made as the format's description says, with a true checksum."""
    text = json.dumps([kind, version, document, []], separators=(",", ":"))
    fields = {"kind": kind, "version": version, "document": document}
    fields["sha256"] = hashlib.sha256(text.encode()).hexdigest()
    safetensors.numpy.save_file({}, path, {f"tracer.{k}": x for k, x in fields.items()})


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda p: forge(p, "1", version="3"), "version 3.*Upgrade"),
        (lambda p: forge(p, "1", kind="program"), "a program, not a checkpoint"),
        (lambda p: forge(p, "[" * 65 + "]" * 65), "nested more than 64"),
        (lambda p: forge(p, "[" * 10**6), "nested more than 64"),
        (lambda p: forge(p, json.dumps([0] * 1_000_001)), "1,000,000 values"),
        (lambda p: forge(p, '{"tensor":"gone"}'), "malformed.*gone"),
        (lambda p: forge(p, '{"dict":[[[],1]]}'), "malformed"),
        (lambda p: forge(p, "{"), "not JSON"),
        (lambda p: p.write_bytes(FIXTURE.read_bytes()[:-1]), "cut short"),
        (lambda p: p.write_bytes(FIXTURE.read_bytes()[:-1] + b"!"), "checksum"),
        (lambda p: p.write_bytes((2**31).to_bytes(8, "little") + b"{}"), "over the limit"),
        (lambda p: p.write_bytes(b""), "0 bytes"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda p: p.write_bytes(b"PK\x03\x04" + bytes(30)), "archive"),
        (lambda p: p.mkdir(), "folder"),
        (lambda p: p.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2) * 2), "a torch file"),
        (lambda p: p.write_bytes(pickle.dumps(1) + pickle.dumps(2)), "several saves"),
        (lambda p: p.write_text('{"weight_map": {"w": "gone"}}'), "shard 'gone' is not a file"),
        (lambda p: p.write_text(json.dumps({"weight_map": {"w": str(FIXTURE)}})), "beside it"),
        (lambda p: p.write_text('{"hidden_size": 8}'), "no weight_map"),
        (lambda p: p.write_text('{"weight_map": {'), "JSON that is cut short"),
        (lambda p: p.write_bytes(pickle.dumps(np.array([None]))), "only numbers"),
        (lambda p: p.write_bytes(pickle.dumps([0] * 9)[:-3]), "cut short"),
        (lambda p: p.write_bytes(b"\x80\x04N" + b"\x85" * 100 + b"."), "nested more than 64"),
        (lambda p: p.write_bytes(b"\x80\x04]\x94h\x00a."), "contains itself"),
        (lambda p: p.write_bytes(b"\x80\x04\x8e" + (2**50).to_bytes(8, "little")), "cut short"),
    ],
)
def test_a_bad_file_names_its_cause(path, write, cause):
    write(path)
    with pytest.raises(ValueError, match=rf"run\.pdparams: .*{cause}"):
        tracer.load(path)


def test_a_pickle_that_names_a_function_is_refused_and_not_run(path, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    path.write_bytes(pickle.dumps({"w": MakesAFolder()}))
    with pytest.raises(ValueError, match="mkdir"):
        tracer.load(path)
    path.write_bytes(pickle.dumps({"w": np.ones(1), "other": MakesAFolder()}))
    loaded = tracer.load(path)
    assert loaded["w"].tolist() == [1] and "mkdir" in repr(loaded["other"])
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_the_weights_of_a_pickle_load_whatever_else_it_holds(path, protocol):
    plain = [{1, "a"}, frozenset([(1, 2)]), 1j, argparse.Namespace(rate=0.1, sizes=[2])]
    others = [Path("a"), np.array([None]), random.Random(0), np.datetime64("2020")]
    weights = collections.defaultdict(list, w=np.float32([1, 2]))
    path.write_bytes(pickle.dumps([weights, plain, np.array([["é", "bc"]]), others], protocol))

    weights, found, names, unread = tracer.load(path)

    assert (weights["w"].tolist(), found, names.tolist()) == ([1, 2], plain, [["é", "bc"]])
    assert len(unread) == len(others)
    for item in unread:
        with pytest.raises(TypeError, match="runs no code"):
            item[0]


@pytest.mark.parametrize("options", [{"safetensors": False}, {"protocol": 2}, {"protocol": 4}])
def test_a_file_for_paddle_is_a_pickle_that_loads_here_too(path, options):
    state = {"half": tracer.to_tensor([1.5], "bfloat16"), "count": tracer.to_tensor(2**40)}
    for content in (state, {"model": state, "notes": [1j, (None, b"\xff")]}):
        tracer.save(content, path, **options)
        assert path.read_bytes()[:2] == bytes([0x80, options.get("protocol", 4)])
        assert described(tracer.load(path)) == described(content)
    for bad in (Ragged.from_list([[1]]), tracer.load(io.BytesIO(pickle.dumps(np.uint16([1]))))):
        with pytest.raises(TypeError, match="Cannot save .*Paddle"):
            tracer.save(bad, path, **options)
    with pytest.raises(ValueError, match="it is a pickle"):
        tracer.load(path, safetensors=True)


def test_an_index_gives_the_weights_of_all_its_shards(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1), "c": np.arange(2)}, tmp_path / "one")
    safetensors.numpy.save_file({"b": np.zeros(1)}, tmp_path / "two")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "one", "b": "two", "c": "one"}}, indent=2))
    found = [(key, x.tolist()) for key, x in tracer.load(index).items()]
    assert found == [("a", [1]), ("b", [0]), ("c", [0, 1])]
    index.write_text(json.dumps({"weight_map": {"a": "two"}}))
    with pytest.raises(ValueError, match="'a' is in two, which lacks it"):
        tracer.load(index)


def test_a_tied_weight_is_under_each_key_for_other_readers_and_stays_tied_here(path):
    weight = tracer.arange(3)
    tracer.save({"embed": weight, "head": weight}, path)
    found = {key: x.tolist() for key, x in safetensors.numpy.load_file(path).items()}
    assert found == {"embed": [0, 1, 2], "head": [0, 1, 2]}
    loaded = tracer.load(path)
    assert loaded["embed"] is loaded["head"]


@pytest.mark.filterwarnings("ignore:.*invalid escape")
@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_pickled_arrays_load_and_mutants_load_or_raise_value_error(path, protocol):
    arrays = {"w": np.arange(6, dtype=">f4").reshape(2, 3).T, "e": np.zeros(0), "n": [np.int64(3)]}
    arrays["others"] = [{1}, argparse.Namespace(a=1), np.array(["a"]), Path("a")]
    good = pickle.dumps(arrays, protocol)
    path.write_bytes(good)
    loaded = tracer.load(path)
    assert (loaded["w"].tolist(), loaded["e"].shape, loaded["n"]) == (
        arrays["w"].tolist(),
        [0],
        [3],
    )
    rng, refused = random.Random(protocol), 0
    for _ in range(500):
        at = rng.randrange(len(good))
        path.write_bytes(good[:at] + rng.randbytes(rng.randrange(2)) + good[at + 1 :])
        try:
            tracer.load(path)
        except ValueError as error:
            assert "run.pdparams" in str(error)
            refused += 1
    assert refused > 200


def loop():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"a": [nn.Linear(1, 1)]}, r"obj\['a'\]\[0\] is a Linear.*state_dict"),
        (lambda: np.array(["text"]), "not numbers"),
        (loop, "contains itself"),
        (lambda: [0] * 1_000_001, "1,000,000 values"),
        (lambda: "x" * 2**25, "32 MiB"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, make, cause):
    tracer.save("old", path)
    with pytest.raises((TypeError, ValueError), match=rf"run\.pdparams: .*{cause}"):
        tracer.save(make(), path)
    assert (tracer.load(path), os.listdir(path.parent)) == ("old", [path.name])


def test_saving_makes_folders_follows_links_and_keeps_permissions(tmp_path):
    real, link = tmp_path / "a" / "b" / "real", tmp_path / "link"
    tracer.save(1, real)
    (tmp_path / "plain").touch()
    assert real.stat().st_mode == (tmp_path / "plain").stat().st_mode
    real.chmod(0o640)
    link.symlink_to(real)
    tracer.save(2, link)
    assert (link.is_symlink(), tracer.load(real), real.stat().st_mode & 0o777) == (True, 2, 0o640)
    with pytest.raises(IsADirectoryError, match="folder"):
        tracer.save(1, tmp_path)


SAVER = """
import resource, signal, sys, numpy as np, tracer
path = sys.argv[1]
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
try:
    tracer.save(np.zeros(10**5), path)
except OSError as error:
    print(error, tracer.load(path), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
for step in range(10**6):
    tracer.save({"step": step, "w": np.full(10**5, step)}, path)
    if step == 0:
        print("saving", flush=True)
"""


def test_a_full_disk_or_a_kill_at_any_moment_leaves_a_whole_save(path):
    tracer.save("old", path)
    with subprocess.Popen([sys.executable, "-c", SAVER, path], stdout=subprocess.PIPE) as child:
        try:
            full = child.stdout.readline().decode()
            assert full.strip().endswith(f"Nothing was saved: File too large: '{path}' old")
            assert child.stdout.readline() == b"saving\n"
            # A stopped process leaves on disk just what a killed one would, and can go on.
            for attempt in range(1000):
                time.sleep(attempt % 7 / 1000)
                child.send_signal(signal.SIGSTOP)
                os.waitpid(child.pid, os.WUNTRACED)
                state = tracer.load(path)
                assert (state["w"] == state["step"]).all()
                if attempt >= 50 and len(os.listdir(path.parent)) > 1:
                    break
                child.send_signal(signal.SIGCONT)
        finally:
            child.kill()
    assert tracer.load(path)["step"] == state["step"]
    leftovers = [x for x in path.parent.rglob("*") if x != path]
    for leftover in leftovers:
        os.utime(leftover, (0, 0))
    tracer.save("new", path)
    assert leftovers and os.listdir(path.parent) == [path.name]


def test_a_buffer_holds_one_save():
    buffer = io.BytesIO()
    tracer.save({"x": tracer.arange(3), "epoch": 2}, buffer)
    buffer.seek(0)
    loaded = tracer.load(buffer)
    assert (loaded["x"].tolist(), loaded["epoch"]) == ([0, 1, 2], 2)
    tracer.save(1, buffer)
    with pytest.raises(ValueError, match="bytes added"):
        tracer.load(io.BytesIO(buffer.getvalue()))


def test_uint16_in_a_paddle_file_is_bfloat16_only_for_a_tensor(tmp_path):
    class Named:
        def __reduce__(self):
            return tuple, (("linear_0.w_0", np.uint16([16320])),)

    def load(content):
        (tmp_path / "file").write_bytes(pickle.dumps(content, 4))
        return {name: x.tolist() for name, x in tracer.load(tmp_path / "file").items()}

    ids, names = np.uint16([50256]), {"StructuredToParameterName@@": {"w": "linear_0.w_0"}}
    assert load({"w": np.uint16([16320]), **names}) == {"w": [1.5]}
    assert load({"w": Named(), "ids": ids}) == {"w": [1.5], "ids": [50256]}
    assert load({"ids": ids}) == {"ids": [50256]}


@pytest.mark.parametrize("code", [None, errno.ENOTSUP, errno.EIO])
def test_on_macos_the_drives_cache_is_flushed_before_the_file_is_replaced(
    code, tmp_path, monkeypatch
):
    path, flushes = tmp_path / "file", []

    def control(descriptor, command):
        flushes.append((command, path.exists()))
        if code is not None:
            raise OSError(code, "no")

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(atomic, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=control))
    with pytest.raises(OSError) if code == errno.EIO else contextlib.nullcontext():
        tracer.save([1], path)
    assert flushes == ([(51, False)] if code == errno.EIO else [(51, False), (51, True)])

"""What to do instead of each part of Paddle that tracer lacks."""

from __future__ import annotations

from fnmatch import fnmatchcase

_COMPUTE = "Write it with other functions, or in JAX, and call that through tracer.from_jax."

# Patterns of paths, without the leading `tracer.`. The first that matches a path, or a module
# above it, gives the advice.
_ADVICE = {
    "*.datasets dataset text.[A-Z]* reader batch io": (
        "Read the data in a subclass of io.Dataset or io.IterableDataset, and batch it with "
        "io.DataLoader."
    ),
    "vision.transforms vision.*image* audio.backends audio.load audio.save audio.info": (
        "Do it in your Dataset, with NumPy or a library such as Pillow or soundfile."
    ),
    "vision.ops": _COMPUTE,
    "vision hub": (
        "Copy the network's class into your program, and give its weights to set_state_dict: "
        "tracer.load reads Paddle's files."
    ),
    "utils.download": "Fetch the file with urllib.request, or with huggingface_hub.",
    "callbacks hapi": "Subclass callbacks.Callback, whose methods get the losses and the metrics.",
    "metric": "Subclass metric.Metric.",
    "optimizer.lr": "Subclass optimizer.lr.LRScheduler, and define get_lr.",
    "optimizer incubate.optimizer incubate.LookAhead incubate.ModelAverage": (
        "Use another optimizer, or one of optax's through optimizer.Optax."
    ),
    "nn.initializer": "Make the numbers with NumPy, and pass them to nn.initializer.Assign.",
    "distribution": "Subclass distribution.Distribution.",
    "inference static.*inference_model": (
        "Write the model with jit.save, and run it with jit.load, or export it with onnx.export."
    ),
    "onnx": "onnx.export writes a model for other runtimes.",
    "profiler": "Use jax.profiler.trace. A to_static function also has explain() and program().",
    "amp.debugging": "tracer.check_numerics finds the op that first gives an infinity or a NaN.",
    "amp static.amp": "Use amp.auto_cast, amp.decorate and amp.GradScaler.",
    "quantization *.quant *.quantization": (
        "Use half precision through amp, or export with onnx.export and quantize that file."
    ),
    "sparse Tensor.to_sparse_* Tensor.to_dense Tensor.coalesce": (
        "Use dense tensors, a Ragged for sequences, tracer.geometric for graphs, or "
        "Embedding(sparse=True) for a large table."
    ),
    "distributed": (
        "Use DataParallel for several processes, or distributed.shard_tensor to split a tensor "
        "over devices."
    ),
    "device *Place cuda Tensor.pin_memory": (
        "JAX manages the devices and their memory: see jax.devices() and their memory_stats()."
    ),
    "?et_flags": "Paddle's flags do not apply, so leave the call out. JAX's are in jax.config.",
    "Tensor.data_ptr Tensor.get_tensor": "Use numpy(), or to_dlpack to share the memory.",
    "_C_ops _legacy_C_ops incubate.nn": (
        "Call the public functions that it stands for. Under to_static, XLA fuses them."
    ),
    "utils.cpp_extension sysconfig": (
        "Write the op in JAX, or bind the C++ with jax.ffi, and call it through tracer.from_jax."
    ),
    "autograd incubate.autograd": "Use tracer.grad, or JAX's transforms through tracer.to_jax.",
    "static enable_static jit fluid base.Executor base.*rogram* *.LayerHelper": (
        "There is no static mode: write the code as it runs eagerly, and compile it with to_static."
    ),
    "base framework common_ops_import utils version": (
        "It belongs to Paddle's own machinery. Use the public API, or leave the call out."
    ),
}


def advice_for(path: str) -> str:
    """The way out for a program that needs `path`, such as `tracer.profiler.Profiler`."""
    inside = path.removeprefix("tracer.") + "."
    for patterns, advice in _ADVICE.items():
        if any(fnmatchcase(inside, f"{pattern}.*") for pattern in patterns.split()):
            return advice
    return _COMPUTE

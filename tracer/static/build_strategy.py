"""The options with which Paddle programs tune its compiler."""

from __future__ import annotations

from tracer.core.errors import located

_SWITCHES = (
    "build_cinn_pass",
    "enable_addto",
    "enable_auto_fusion",
    "enable_inplace",
    "fuse_adamw",
    "fuse_all_optimizer_ops",
    "fuse_bn_act_ops",
    "fuse_bn_add_act_ops",
    "fuse_broadcast_ops",
    "fuse_dot_product_attention",
    "fuse_elewise_add_act_ops",
    "fuse_gemm_epilogue",
    "fuse_relu_depthwise_conv",
    "fuse_resunit",
    "fused_attention",
    "fused_feedforward",
    "memory_optimize",
)


class BuildStrategy:
    """Paddle's switches for fusing ops and reusing memory. XLA decides both for itself.

    None of them changes a result. Setting any other attribute raises.
    """

    __slots__ = _SWITCHES

    def __init__(self) -> None:
        for name in _SWITCHES:
            setattr(self, name, False)


def check_compiler_options(build_strategy: object, backend: object) -> None:
    if build_strategy is not None and not isinstance(build_strategy, BuildStrategy):
        found = type(build_strategy).__name__
        raise TypeError(located(f"build_strategy must be a BuildStrategy or None, not {found}."))
    if backend is not None and str(backend).upper() != "CINN":
        raise ValueError(located(f"backend must be None or 'CINN', not {backend!r}."))

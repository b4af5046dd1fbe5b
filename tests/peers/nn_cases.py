"""The table behind test_nn_results.py: calls written once, for both Paddle and tracer."""

import numpy as np

rng = np.random.default_rng(0)
CASES = []  # (id, source of a callable, its inputs, source of the call)


def real(*shape):
    return rng.normal(size=shape).astype("float32")


def unit(*shape):
    return rng.uniform(0.05, 0.95, shape).astype("float32")


def simplex(*shape):
    values = unit(*shape)
    return values / values.sum(-1, keepdims=True)


def ids(high, *shape):
    return rng.integers(0, high, shape)


class Fixed:
    """An input that is asked for no gradient."""

    def __init__(self, array):
        self.array = array


def function(call, *inputs):
    """`call` names the inputs a, b, c, d, e."""
    CASES.append((call, None, inputs, call))


def layer(make, *inputs, call="m(*xs)"):
    """`make` builds the layer `m`, in training mode."""
    CASES.append((make if call == "m(*xs)" else f"{make}: {call}", make, inputs, call))


image, odd, signal, rows = real(2, 4, 8, 8), real(2, 4, 7, 10), real(2, 4, 11), real(5, 6)
corners = np.array([[-30, -3, -1, 0, 0.5], [1, 3, 6, 7, 30]], "float32")

for name in "relu relu6 leaky_relu elu gelu silu swish mish sigmoid log_sigmoid tanh".split():
    function(f"F.{name}(a)", corners)
for name in "softplus hardsigmoid softmax log_softmax".split():
    function(f"F.{name}(a)", corners + 0.25)
for call in [
    *("hardswish(a * 3)", "leaky_relu(a, 0.3)", "elu(a, 0.4)", "gelu(a, True)", "glu(a)"),
    *("softplus(a, 2, 1)", "hardsigmoid(a, 0.5, 0.2)", "softmax(a, 0)", "log_softmax(a, 0)"),
    *("normalize(a)", "normalize(a, 1, 0)", "normalize(a, 3, -1)", "label_smooth(a, epsilon=0.2)"),
    *("dropout(a, 0.3, training=False)", "dropout(a, 1.0)", "dropout(a, 0.0)"),
    "dropout(a, 0.3, training=False, mode='downscale_in_infer')",
]:
    function(f"F.{call}", rows)
for make in [
    *("ReLU()", "ReLU6()", "LeakyReLU(0.2)", "PReLU()", "PReLU(4, 0.1)", "ELU(0.5)", "GELU()"),
    *("Silu()", "Swish()", "Mish()", "Sigmoid()", "Tanh()", "Softplus(2, 3)", "Hardswish()"),
    *("Hardsigmoid()", "Softmax(1)", "LogSoftmax()", "Identity(3)", "Flatten()", "Flatten(0, 2)"),
    *("PReLU(8, data_format='NHWC')", "Linear(8, 3)", "Linear(8, 3, bias_attr=False)"),
    *("Dropout(0.5).eval()", "Dropout2D(0.5).eval()", "Sequential(nn.Linear(8, 2), nn.ReLU())"),
    *("BatchNorm2D(4)", "BatchNorm2D(4).eval()", "BatchNorm2D(8, 0.5, 0.1, data_format='NHWC')"),
    "BatchNorm2D(4, use_global_stats=True)",
    *("BatchNorm2D(4, weight_attr=False, bias_attr=False)", "BatchNorm(4, act='relu')"),
    *(
        "BatchNorm(4, is_test=True)",
        "BatchNorm(4).eval()",
        "LayerNorm(8)",
        "LayerNorm([8, 8], 1e-3)",
    ),
    *("LayerNorm(8, bias=False)", "LayerNorm(8, elementwise_affine=False)", "GroupNorm(2, 4)"),
    *("GroupNorm(2, 8, data_format='NHWC')", "InstanceNorm2D(4)"),
    *("Pad2D(1)", "Pad2D([1, 0, 2, 3], 'reflect')", "Upsample([5, 11], mode='bilinear')"),
]:
    layer(f"nn.{make}", image)
# Paddle's gradients for these two disagree with finite differences.
layer("nn.BatchNorm2D(4, 0.9, 1e-5, False, False, use_global_stats=False).eval()", Fixed(image))
layer("nn.GroupNorm(4, 4, affine=False)", Fixed(image))
layer("nn.BatchNorm1D(6)", rows)
layer("nn.BatchNorm1D(4)", signal)
layer("nn.BatchNorm1D(11, data_format='NLC')", signal)

function("F.linear(a, b, c)", rows, real(6, 3), real(3))
function("F.cosine_similarity(a, b)", rows, real(5, 6))
function("F.cosine_similarity(a, b, -1)", signal, real(4, 11))
function("F.label_smooth(a, b)", simplex(5, 6), Fixed(simplex(1, 6)))
function("F.one_hot(a, 7)", ids(7, 3, 2))
function("F.layer_norm(a, 6, b, c)", rows, real(6), real(6))
function("F.group_norm(a, 2, 0.01, b, c)", image, real(4), real(4))
function("F.group_norm(a, 2, b, c, 0.01)", image, real(4), real(4))
function("F.batch_norm(a, b, c, d, e)", image, Fixed(real(4)), Fixed(unit(4)), real(4), real(4))
function("F.embedding(a, b, padding_idx=-1)", ids(5, 4, 6), rows)
for options in ["", ", 2", ", max_norm=0.5", ", scale_grad_by_freq=True"]:
    layer(f"nn.Embedding(5, 3{options})", ids(5, 4, 6))

for options in [
    *("3", "1", "1, 2", "3, 1, 1", "3, 2, 1", "7, 2, 3", "(2, 3), (2, 1), (1, 2)", "1, 1, 1"),
    *("3, 1, [0, 1, 2, 3]", "4, 2, 'SAME'", "3, 1, 'valid', 2", "3, groups=2", "3, 2, 2, 2"),
    *("3, padding=[[0, 0], [0, 0], [1, 1], [2, 2]]", "3, bias=False", "2, 3", "2, 2"),
    *(f"3, padding=1, padding_mode='{mode}'" for mode in ("reflect", "replicate", "circular")),
]:
    layer(f"nn.Conv2D(4, 6, {options})", odd)
layer("nn.Conv2D(4, 4, 3, 2, 1, groups=4)", odd)
layer("nn.Conv2D(4, 8, 3, 1, 1, groups=4)", odd)
layer("nn.Conv2D(10, 3, 3, 2, 1, data_format='NHWC')", odd)
for options in ["3", "3, 2, [1, 2]", "3, 1, 'SAME'", "2, dilation=3, groups=2"]:
    layer(f"nn.Conv1D(4, 6, {options})", signal)
layer("nn.Conv1D(11, 2, 3, padding=1, data_format='NLC')", signal)
for options in ["3", "4, 2, 1", "3, 2, 1, 1", "3, 2, [0, 1, 2, 0]", "3, dilation=2, groups=2"]:
    layer(f"nn.Conv2DTranspose(4, 6, {options})", odd)
layer("nn.Conv2DTranspose(4, 6, 3, 2, 'SAME')", odd)
layer("nn.Conv2DTranspose(10, 2, 3, data_format='NHWC')", odd)
layer("nn.Conv2DTranspose(4, 2, 3, 2)", odd, call="m(a, [16, 21])")
layer("nn.Conv3D(4, 6, (2, 3, 1), (1, 2, 1), 1, groups=2)", real(2, 4, 3, 5, 2))
function("F.conv3d(a, b, None, 1, 'SAME', 1, 1, 'NDHWC')", real(1, 3, 4, 2, 5), real(3, 5, 2, 3, 1))
function("F.conv1d(a, b, c, 2, 1)", signal, real(3, 4, 2), real(3))
function("F.conv2d(a, b, None, 1, 1)", odd, real(3, 4, 3, 3))
function("F.conv2d_transpose(a, b, c, 2)", odd, real(4, 3, 2, 2), real(3))

for options in [
    *("2", "3, 2, 1", "(2, 3), 1", "3, 2, 'SAME'", "3, 2, ceil_mode=True", "3, 2, [0, 1, 1, 2]"),
    *("3, 2, 1, ceil_mode=True", "2, 2, 1, data_format='NHWC'", "(7, 10)", "2, 3"),
]:
    layer(f"nn.MaxPool2D({options})", odd)
    layer(f"nn.AvgPool2D({options})", odd)
function("F.max_pool2d(a, 3, 2, 1, return_mask=True)", odd)
function("F.max_pool2d(F.relu(a) + a * 0, 3, 2)", odd)
function("F.max_pool2d(a, 3, 1, return_mask=True)", np.ones((1, 1, 4, 4), "float32"))
function("F.avg_pool2d(a, 3, 2, 1, exclusive=False)", odd)
function("F.avg_pool2d(a, 3, 2, 1, True, False)", odd)
function("F.avg_pool2d(a, 3, 2, 1, divisor_override=2)", odd)
function("F.sequence_mask(a, 5, 'float32')", np.array([[2, 0], [5, 7]]))
function("F.max_pool1d(a, 3, 2, 1, True)", signal)
function("F.adaptive_avg_pool1d(a, 3)", signal)
function("F.adaptive_max_pool2d(a, [2, 3])", odd)
function("F.prelu(a, b)", odd, np.array([0.2], "float32"))
function("F.avg_pool1d(a, 3, 2, 1, False)", signal)
function("F.adaptive_avg_pool2d(a, [None, 3])", odd)
for make in ["MaxPool1D(2, ceil_mode=True)", "AvgPool1D(3, 2, 1)", "AdaptiveAvgPool1D(4)"]:
    layer(f"nn.{make}", signal)
for size in ["1", "(3, 5)", "(9, 12)"]:
    layer(f"nn.AdaptiveAvgPool2D({size})", odd)
    layer(f"nn.AdaptiveMaxPool2D({size}, True)", odd)
layer("nn.AdaptiveAvgPool2D(2, 'NHWC')", odd)

for options in [
    *(
        "[1, 2, 3, 0]",
        "[1, 2, 3, 0], value=2.5, data_format='NHWC'",
        "[1, 2]",
        "[1, 0, 0, 1, 2, 0]",
    ),
    *("[1, 0, 0, 1, 2, 0, 0, 3]", "[1, 0, 0, 1, 2, 0, 0, 3], pad_from_left_axis=False"),
    *(f"[1, 2, 3, 0], '{mode}'" for mode in ("reflect", "replicate", "circular")),
]:
    function(f"F.pad(a, {options})", odd)
function("F.pad(a, [2, 1], 'reflect')", signal)
function("F.pad(a, [2, 1], data_format='NLC')", signal)
function("F.pad(a, [2, 1, 0, 3])", rows)
for mode in ["nearest", "bilinear", "bicubic"]:
    for target in ["[12, 7]", "None, 2", "None, [1.7, 0.55]", "[1, 3]"]:
        function(f"F.interpolate(a, {target}, mode='{mode}')", odd)
for options in [
    *("mode='bilinear', align_corners=True", "mode='bilinear', align_mode=1", "mode='area'"),
    *("mode='bicubic', align_corners=True", "mode='bilinear', data_format='NHWC'"),
]:
    function(f"F.interpolate(a, [3, 13], {options})", odd)
function("F.interpolate(a, None, 1.7, 'bilinear', recompute_scale_factor=True)", odd)
function("F.interpolate(a, [3, 13], mode='bilinear', antialias=True)", Fixed(odd))
function("F.interpolate(a, [3, 13], mode='bicubic', antialias=True)", Fixed(odd))
function("F.interpolate(a, None, 1.7, 'bilinear', False, True)", odd)
function("F.interpolate(a, [3, 13], None, 'bilinear', False, None, True)", Fixed(odd))
function("F.interpolate(a, [7], mode='linear')", signal)
function("F.interpolate(a, [3, 5, 2], mode='trilinear')", real(1, 2, 2, 3, 4))

labels, ignored = np.array([0, 5, 2, 2, 1]), np.array([0, -100, 2, 2, 1])
for reduction in ["mean", "sum", "none"]:
    last = f"reduction='{reduction}'"
    function(f"F.cross_entropy(a, b, {last})", rows, ignored)
    function(f"F.cross_entropy(a, b, c, 2, {last})", rows, labels[:, None], Fixed(unit(6)))
    function(f"F.cross_entropy(a, b, soft_label=True, {last})", rows, Fixed(simplex(5, 6)))
    function(f"F.nll_loss(a, b, c, 2, {last})", rows, labels, Fixed(unit(6)))
    function(f"F.mse_loss(a, b, {last})", rows, real(5, 6))
    function(f"F.l1_loss(a, b, {last})", rows, real(5, 6))
    function(f"F.smooth_l1_loss(a, b, delta=0.7, {last})", rows, real(5, 6))
    function(f"F.binary_cross_entropy(a, b, c, {last})", unit(5, 6), Fixed(unit(5, 6)), unit(6))
    function(f"F.binary_cross_entropy_with_logits(a, b, {last})", rows, Fixed(unit(5, 6)))
    function(f"F.kl_div(a, b, {last})", rows, Fixed(simplex(5, 6).round(1)))
    function(f"F.margin_ranking_loss(a, b, c, 0.3, {last})", rows, real(5, 6), np.sign(real(5, 6)))
function("F.cross_entropy(a, b, ignore_index=2)", rows, labels)
function("F.cross_entropy(a, b, c)", rows, ignored, Fixed(unit(6)))
function("F.cross_entropy(a, b, axis=1)", image, ids(4, 2, 8, 8))
function("F.cross_entropy(a, b, label_smoothing=0.2)", rows, labels)
function("F.cross_entropy(a, b, c, label_smoothing=0.2)", rows, labels, Fixed(unit(6)))
function("F.cross_entropy(a, b, label_smoothing=0.2)", rows, Fixed(simplex(5, 6)))
function("F.cross_entropy(a, b, c, soft_label=True)", rows, Fixed(simplex(5, 6)), Fixed(unit(6)))
function("F.cross_entropy(a, b, use_softmax=False)", simplex(5, 6), labels)
function("F.nll_loss(a, b)", image, ids(4, 2, 8, 8))
function("F.nll_loss(a, b)", rows, ignored)
function("F.smooth_l1_loss(a, b, delta=0.7, is_huber=False)", rows, real(5, 6))
function("F.kl_div(a, b, 'batchmean', True)", rows, Fixed(real(5, 6)))
function("F.binary_cross_entropy(a, b)", np.float32([1, 0]), Fixed(np.float32([0, 1])))
function(
    "F.binary_cross_entropy_with_logits(a, b, c, pos_weight=d)",
    *(rows, Fixed(unit(5, 6).round()), Fixed(unit(6)), Fixed(unit(6) * 3)),
)
for make in ["CrossEntropyLoss(ignore_index=2)", "NLLLoss(reduction='sum')"]:
    layer(f"nn.{make}", rows, labels)
for make in ["MSELoss()", "L1Loss('sum')", "SmoothL1Loss(delta=0.2)", "BCELoss()", "KLDivLoss()"]:
    layer(f"nn.{make}", unit(5, 6), Fixed(unit(5, 6)))
layer("nn.BCEWithLogitsLoss()", rows, Fixed(unit(5, 6)))

steps, lengths = real(3, 5, 4), np.array([5, 1, 3])
for name in ["SimpleRNN", "LSTM", "GRU"]:
    layer(f"nn.{name}(4, 6)", steps)
    layer(f"nn.{name}(4, 6, 2, 'bidirect')", steps, lengths, call="m(a, None, b)")
layer("nn.SimpleRNN(4, 6, activation='relu', time_major=True)", steps)
layer("nn.GRU(4, 6, 2)", steps, real(2, 3, 6))
layer("nn.LSTM(4, 6, 1, 'bidirect')", steps, real(2, 3, 6), real(2, 3, 6), call="m(a, (b, c))")
layer("nn.LSTM(4, 6, proj_size=2)", steps)
layer("nn.LSTMCell(6, 3)", rows)
layer("nn.LSTMCell(6, 3, bias_ih_attr=False)", rows, real(5, 3), real(5, 3), call="m(a, (b, c))")
layer("nn.GRUCell(6, 3)", rows, real(5, 3))

query, keys, memory = real(2, 3, 4, 8), real(2, 5, 4, 8), real(3, 7, 4)
visible = np.tril(np.ones((3, 5), bool), 1)
attention = "F.scaled_dot_product_attention"
function(f"{attention}(a, b, c)", query, keys, real(2, 5, 4, 8))
function(f"{attention}(a, b, c, is_causal=True, scale=0.3)", keys, real(2, 5, 4, 8), keys)
function(f"{attention}(a, b, c, d)", query, keys, real(2, 5, 4, 2), visible)
function(f"{attention}(a, b, b, c)", query, real(2, 5, 2, 8), real(2, 1, 3, 5))
function(f"{attention}(a, a, a, dropout_p=0.5, training=False)", steps)
layer("nn.MultiHeadAttention(4, 2)", steps)
layer("nn.MultiHeadAttention(4, 2, kdim=3, need_weights=True)", steps, real(3, 7, 3), memory)
for mask in [np.tri(5, dtype=bool), np.tri(5, dtype="int64"), real(3, 1, 1, 5)]:
    layer("nn.MultiHeadAttention(4, 2, bias_attr=False)", steps, mask, call="m(a, attn_mask=b)")
layer("nn.MultiHeadAttention(4, 2)", steps, call="m(a, cache=m(a, cache=m.gen_cache(a))[1])")
layer(
    "nn.MultiHeadAttention(4, 2)",
    steps,
    memory,
    call="m(a, cache=m.gen_cache(b, b, m.StaticCache))",
)
encoder = "nn.TransformerEncoderLayer(4, 2, 8, 0.0, 'gelu', normalize_before=True)"
decoder = "nn.TransformerDecoderLayer(4, 2, 8, 0.0, bias_attr=[True, False, True])"
layer("nn.TransformerEncoderLayer(4, 2, 8).eval()", steps, np.tri(5, dtype=bool))
layer(f"nn.TransformerEncoder({encoder}, 2, nn.LayerNorm(4))", steps)
layer(f"nn.TransformerEncoder({encoder}, 2)", steps, call="m(a, None, m.gen_cache(a))")
layer(decoder, steps, memory, np.tri(5, dtype=bool), real(5, 7))
layer(f"nn.TransformerDecoder({decoder}, 2)", steps, memory, call="m(a, b, cache=m.gen_cache(b))")

for name in "selu celu hardtanh hardshrink softshrink tanhshrink softsign thresholded_relu".split():
    function(f"F.{name}(a)", corners)
for make in [
    *(
        "SELU(1.5, 0.7)",
        "CELU(0.4)",
        "GLU(1)",
        "Hardtanh(-0.3, 2)",
        "Hardshrink(0.2)",
        "Softsign()",
    ),
    *("Softshrink(0.2)", "Tanhshrink()", "LogSigmoid()", "ThresholdedReLU(0.3, 2)", "Maxout(2)"),
    *(
        "PixelShuffle(2)",
        "PixelShuffle(2, 'NHWC')",
        "PixelUnshuffle(2)",
        "PixelUnshuffle(4, 'NHWC')",
    ),
    *("ZeroPad2D([1, 0, 2, 3])", "UpsamplingBilinear2D(5)", "UpsamplingNearest2D(None, 2)"),
    *("Unfold([2, 3], [2, 1], [0, 1, 2, 3], [1, 2])", "SpectralNorm([2, 4, 8, 8], 1, 3)"),
]:
    layer(f"nn.{make}", Fixed(image) if "Spectral" in make else image)  # see the differences
function("F.maxout(a, 4, -1), F.swiglu(a), F.swiglu(a, a * 2), F.dropout2d(a, 0.5, False)", image)
function(
    "F.pixel_unshuffle(F.pixel_shuffle(a, 2), 4), F.upsample(a, [3, 5], mode='bilinear')", image
)
function("F.fold(F.unfold(a, 3, 2, [1, 2]), [7, 10], 3, 2, [1, 2])", odd)
layer("nn.Fold([4, 5], 2, [2, 1], [1, 0], [1, 1])", real(2, 8, 16))
function("F.gumbel_softmax(a * 1000, hard=True)", Fixed(corners))
function("F.instance_norm(a, weight=b, bias=c, eps=0.1)", odd, real(4), real(4))
function("F.bilinear(a, b, c)", rows, real(5, 2), real(3, 6, 2))
layer("nn.Bilinear(6, 2, 3)", rows, real(5, 2))
layer("nn.CosineSimilarity(0)", rows, real(5, 6))

volume = real(2, 4, 5, 4, 3)
for make in [
    *("BatchNorm3D(4)", "Pad3D([1, 0, 2, 1, 0, 2], 'replicate')", "MaxPool3D(2, 1, 1)"),
    *("MaxPool3D(3, 2, 1, True)", "MaxPool3D(2, ceil_mode=True, data_format='NDHWC')"),
    *("AvgPool3D(3, 2, 1)", "AvgPool3D(2, None, 1, True, False, 3)"),
    "Conv3DTranspose(4, 2, (2, 3, 1), 2, (0, 1, 0), 1, groups=2)",
]:
    layer(f"nn.{make}", volume)
function("F.max_pool3d(a, 2), F.avg_pool3d(a, 2)", volume)
function("F.conv3d_transpose(a, b, dilation=2, data_format='NDHWC')", volume, real(3, 2, 2, 1, 2))
for make in [
    *("InstanceNorm1D(4)", "Pad1D([2, 1], 'circular')", "AdaptiveMaxPool1D(4, True)"),
    *("Conv1DTranspose(4, 6, 3, 2, 1, 1, 2, 2)", "Conv1DTranspose(11, 2, 3, data_format='NLC')"),
]:
    layer(f"nn.{make}", signal)
function("F.adaptive_max_pool1d(a, 3)", signal)
function("F.conv1d_transpose(a, b, None, 2, [1, 2], output_size=21)", signal, real(4, 2, 3))
function("F.max_unpool2d(*F.max_pool2d(a, 3, 2, 1, True), 3, 2, 1, output_size=[7, 10])", odd)
layer("nn.MaxUnPool2D(2)", image, call="m(*F.max_pool2d(a, 2, return_mask=True))")
for corner in (True, False):
    for padding in ("zeros", "border", "reflection"):
        call = f"F.grid_sample(a, b, 'bilinear', '{padding}', {corner})"
        function(f"{call}, {call.replace('bilinear', 'nearest')}", odd, real(2, 3, 5, 2) * 1.5)
    function(f"F.affine_grid(a, [2, 1, 3, 4], {corner})", real(2, 2, 3))
function("F.grid_sample(a, F.affine_grid(b, [2, 4, 2, 3, 2]))", volume, real(2, 3, 4) / 2)

signs = np.array([1, -1, -1, 1, -1])
function("F.square_error_cost(a, b), F.pairwise_distance(a, b, 3, 0.1, True)", rows, real(5, 6))
function("F.log_loss(a, b)", unit(5, 1), Fixed(unit(5, 1)))
function("F.softmax_with_cross_entropy(a, b)", rows, ignored[:, None])
function(
    "F.softmax_with_cross_entropy(a, b, True, return_softmax=True, axis=0)",
    Fixed(rows),
    Fixed(simplex(6, 5).T),
)
function("F.sigmoid_focal_loss(a, b)", rows * 3, Fixed(unit(5, 6).round()))
function("F.sigmoid_focal_loss(a, b, c, 0.6, 0.5, 'none')", rows, Fixed(unit(5, 6)), unit(1))
function("F.triplet_margin_loss(a, b, c, 0.3, 1, swap=True)", rows, real(5, 6), real(5, 6))
function("F.cosine_embedding_loss(a, b, c, reduction='none')", rows, real(5, 6), signs)
layer("nn.TripletMarginLoss(reduction='none')", rows, real(5, 6), real(5, 6))
layer("nn.CosineEmbeddingLoss(-0.2)", rows, real(5, 6), signs)
layer("nn.MarginRankingLoss(0.2, 'sum')", rows, real(5, 6), np.sign(real(5, 6)))
layer(
    "nn.Transformer(4, 2, 1, 2, 8, 0.0, bias_attr=[False, True])",
    *(memory, steps),
    call="m(a, b, None, m.generate_square_subsequent_mask(5))",
)

for make in [
    *("AdaptiveAvgPool3D([2, None, 3])", "AdaptiveAvgPool3D(2, 'NDHWC')", "InstanceNorm3D(4)"),
    *("AdaptiveMaxPool3D([2, 3, 2], True)", "Dropout3D(1.0)", "AlphaDropout().eval()"),
    *("LocalResponseNorm(3, 0.5)", "LocalResponseNorm(2, 2.0, 0.5, 2.0, 'NDHWC')"),
    "Unflatten(1, [2, -1])",
]:
    layer(f"nn.{make}", volume)
function("F.adaptive_avg_pool3d(a, 3), F.adaptive_max_pool3d(a, 2)", volume)
function("F.dropout3d(a, 0.0), F.alpha_dropout(a, 1.0), F.relu_(a * 2)", volume)
function("F.local_response_norm(a, 4, 1.0, data_format='NCL')", signal)
function("F.channel_shuffle(a, 5, 'NHWC'), F.temporal_shift(a, 2)", odd)
function("F.temporal_shift(a, 3, 0.35, data_format='NHWC')", real(6, 2, 3, 10))
layer("nn.ChannelShuffle(2)", real(2, 6, 2, 3))
layer("nn.PairwiseDistance(1.0, keepdim=True)", rows, real(5, 6))
counts, marks = unit(5, 6) * 4, np.sign(real(5, 6))
function("F.dice_loss(a, b)", simplex(2, 5, 3), ids(3, 2, 5, 1))
function("F.gaussian_nll_loss(a, b, c)", rows, real(5, 6), Fixed(unit(5)))
layer("nn.GaussianNLLLoss(True, 0.3, 'none')", rows, real(5, 6), Fixed(unit(5, 6)))
function("F.poisson_nll_loss(a, b)", rows, counts)
layer("nn.PoissonNLLLoss(False, True, 0.1, 'none')", unit(5, 6), counts)
function("F.hinge_embedding_loss(a, b), F.soft_margin_loss(a, b)", rows, Fixed(marks))
layer("nn.HingeEmbeddingLoss(0.3, 'none')", rows, Fixed(marks))
layer("nn.SoftMarginLoss('sum')", rows, marks.astype("int64"))
function("F.multi_label_soft_margin_loss(a, b, c, 'none')", rows, unit(5, 6), unit(6))
layer("nn.MultiLabelSoftMarginLoss()", rows, unit(5, 6).round())

for make in [
    *("weight_norm(nn.Conv2D(4, 3, 2))", "weight_norm(nn.Linear(10, 3), dim=None)"),
    *(
        "weight_norm(nn.Conv2DTranspose(4, 3, 2), dim=1)",
        "spectral_norm(nn.Linear(10, 3), 'weight', 2)",
    ),
    *("spectral_norm(nn.Conv2D(4, 3, 2))", "spectral_norm(nn.Conv2D(4, 3, 2)).eval()"),
    "remove_weight_norm(nn.utils.weight_norm(nn.Linear(10, 3)))",
]:
    layer(f"nn.utils.{make}", odd)
for call in ["clip_grad_norm_(m.parameters(), 0.5)", "clip_grad_norm_(m.weight, 99, float('inf'))"]:
    layer("nn.Linear(6, 2)", rows, call=f"[m(a).sum().backward(), nn.utils.{call}][1]")
layer(
    "nn.Linear(6, 2)",
    rows,
    call="[m(a).sum().backward(), nn.utils.clip_grad_value_(m.parameters(), 0.5)][2:]",
)
layer("nn.Linear(6, 2)", call="nn.utils.parameters_to_vector(m.parameters())")
layer(
    "nn.Linear(6, 2)",
    Fixed(real(14)),
    call="[nn.utils.vector_to_parameters(a, m.parameters())][1:]",
)

layer("nn.SimpleRNNCell(6, 3, 'relu')", rows, real(5, 3))
layer("nn.RNN(nn.LSTMCell(4, 3), True)", steps, lengths, call="m(a, None, b)")
layer("nn.RNN(nn.SimpleRNNCell(4, 3), time_major=True)", steps, real(5, 3))
layer("nn.BiRNN(nn.GRUCell(4, 3), nn.GRUCell(4, 3))", steps, lengths, call="m(a, None, b)")
own_cell = "type('Cell', (nn.LSTMCell,), {'__module__': 'm'})(4, 3)"  # run step by step
layer(f"nn.BiRNN({own_cell}, {own_cell})", steps, lengths, call="m(a, None, b)")
layer(f"nn.RNN({own_cell}, True, True)", steps)
function("F.gather_tree(a, b)", ids(9, 4, 2, 3), ids(3, 4, 2, 3))

function("F.cross_entropy(a, b, label_smoothing=0.1, reduction='none')", rows, labels)
function("F.binary_cross_entropy_with_logits(a, b)", real(3), Fixed(np.float32([1, -100, 0])))
function("F.avg_pool2d(a, 2, 2, 'SAME', exclusive=False)", odd)
function("F.avg_pool2d(a, 3, 2, [2, 0, 0, 2], exclusive=False)", odd)
function("F.interpolate(a, None, 1.05, 'bicubic')", odd)
function("F.interpolate(a, None, [1.0, 1.15])", real(1, 1, 1, 100))
layer("nn.BatchNorm2D(2)", real(1, 2, 1, 1))

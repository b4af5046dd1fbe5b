"""Small models from Paddle's six toolkits, built in whichever framework `import paddle` finds.

`MODELS` maps a name to a function that gives a model and its inputs. Nothing is pretrained.
"""

import importlib

import numpy as np
import paddle
from paddle import nn

MODELS = {}


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def noise(*shape):
    return paddle.to_tensor(np.random.default_rng(shape).normal(size=shape).astype("float32"))


def integers(low, high, *shape):
    return paddle.to_tensor(np.random.default_rng(shape).integers(low, high, shape))


class Applied(nn.Layer):
    """`function(*layers, *inputs)`, for a model that takes more than a plain call."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def add(path, inputs, *args, **kwargs):
    """The class or function at `path`, called with these arguments. `inputs` makes its inputs."""
    name = f"{path.partition('.')[0]}.{path.rpartition('.')[2]}"
    MODELS[name] = lambda: (find(path)(*args, **kwargs), inputs())


def model(toolkit):
    def register(build):
        MODELS[f"{toolkit}.{build.__name__}"] = build

    return register


def images(size, channels=3, count=4):
    return lambda: [noise(count, channels, size, size)]


# PaddleClas


def classifier(path, size, **kwargs):
    add(f"paddleclas.ppcls.arch.backbone.{path}", images(size), class_num=5, **kwargs)


classifier("legendary_models.resnet.ResNet18_vd", 32, pretrained=False)
classifier("legendary_models.pp_lcnet.PPLCNet_x0_25", 64, pretrained=False)
classifier("model_zoo.squeezenet.SqueezeNet1_1", 32, pretrained=False)
classifier("model_zoo.repvgg.RepVGG", 64, num_blocks=[1, 2, 1, 1], width_multiplier=[0.125] * 4)
classifier("model_zoo.convnext.ConvNeXt", 32, depths=[1] * 4, dims=[8] * 4)
classifier("model_zoo.starnet.StarNet", 64, base_dim=4, depths=[1, 1])
_VIT = {"img_size": 16, "patch_size": 4, "embed_dim": 16}
classifier("model_zoo.vision_transformer.VisionTransformer", 16, depth=2, num_heads=2, **_VIT)
classifier(
    "legendary_models.swin_transformer.SwinTransformer",
    16,
    depths=[2, 1],
    num_heads=[2, 2],
    window_size=2,
    **_VIT,
)

# PaddleSeg


def segmenter(name, **kwargs):
    """On a backbone of four plain stages, since the toolkit's own are large."""

    def stages(*parts):
        *layers, x = parts
        return [x := layer(x) for layer in layers]

    def build():
        block = find("paddleseg.models.layers.ConvBNReLU")
        backbone = Applied(stages, *[block(n, 16, 3, stride=2) for n in (3, 16, 16, 16)])
        backbone.feat_channels = [16] * 4
        made = find(f"paddleseg.models.{name}")(num_classes=3, backbone=backbone, **kwargs)
        return made, [noise(4, 3, 48, 48)]

    MODELS[f"paddleseg.{name}"] = build


segmenter("FCN")
segmenter("DeepLabV3", aspp_ratios=(1, 2), aspp_out_channels=8)
segmenter("PSPNet", pp_out_channels=8, bin_sizes=(1, 2))
segmenter("OCRNet", backbone_indices=(2,), ocr_mid_channels=8, ocr_key_channels=4)
segmenter("ANN", key_value_channels=4, inter_channels=8, psp_size=(1, 2))
segmenter("GCNet", gc_channels=8)
segmenter("UPerNet", backbone_indices=(0, 1, 2, 3), channels=8)
segmenter("SegFormer", embedding_dim=8)

# PaddleNLP

_TEXT = {
    **dict.fromkeys(["hidden_size", "d_model", "embedding_size", "n_embd"], 16),
    **dict.fromkeys(["intermediate_size", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"], 32),
    **dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers", "n_layer"], 1),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_heads", "n_head"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
    "vocab_size": 64,
    "d_kv": 8,
    "pad_token_id": 0,
    "max_position_embeddings": 16,
    "bos_token_id": 1,
    # With the usual 0.02, attention is so even that a fault in it would hardly show.
    **dict.fromkeys(["initializer_range", "init_std"], 0.3),
}


def language_model(name, labels=None):
    def build():
        kind = find(f"paddlenlp.transformers.{name}")
        defaults = kind.config_class().to_dict()
        settings = {key: 0.0 for key, x in defaults.items() if "drop" in key and type(x) is float}
        settings |= {key: size for key, size in _TEXT.items() if key in defaults}
        inputs = {"input_ids": integers(3, 64, 2, 6) * paddle.to_tensor([[1] * 6, [1] * 5 + [0]])}
        if labels:
            inputs["labels"] = integers(0, 2, *labels)
        made = kind(kind.config_class(**settings))
        return Applied(lambda made, inputs: made(**inputs), made), [inputs]

    MODELS[f"paddlenlp.{name}"] = build


language_model("BertForSequenceClassification", [2])
language_model("ErnieForTokenClassification", [2, 6])
language_model("RoFormerModel")
language_model("ElectraModel")
language_model("AlbertForMaskedLM", [2, 6])
language_model("GPTForCausalLM", [2, 6])
language_model("LlamaForCausalLM")
language_model("BloomModel")
language_model("T5ForConditionalGeneration", [2, 6])
language_model("BartModel")
language_model("FNetModel")


def sequences(features):
    return [noise(2, 5, features), paddle.to_tensor([5, 3])]


add("paddlenlp.seq2vec.LSTMEncoder", lambda: sequences(4), 4, 3, direction="bidirect")
add("paddlenlp.seq2vec.TCNEncoder", lambda: sequences(4)[:1], 4, [3, 3])


@model("paddlenlp")
def LinearChainCrfLoss():
    crf = find("paddlenlp.layers.LinearChainCrf")(3)
    return find("paddlenlp.layers.LinearChainCrfLoss")(crf), [*sequences(5), integers(0, 3, 2, 5)]


# PaddleGAN

_GAN = "ppgan.models."
add(_GAN + "generators.ResnetGenerator", images(16), 3, 3, 4, "instance", n_blocks=1)
add(_GAN + "generators.UnetGenerator", images(32), 3, 3, 5, 4)
add(_GAN + "generators.RRDBNet", images(4), 3, 3, 4, 1, 4)
add(_GAN + "generators.DCGenerator", images(1, 8), 8, 3, 3, 4)
add(_GAN + "generators.ResnetUGATITGenerator", images(16, count=2), 3, 3, 4, 1, 16, True)
add(_GAN + "discriminators.NLayerDiscriminator", images(16), 3, 4, 2, "spectral")
add(_GAN + "discriminators.StyleGANv2Discriminator", images(8), 8)


@model("ppgan")
def StyleGANv2Generator():
    made = find(_GAN + "generators.StyleGANv2Generator")(8, 8, 1)
    return Applied(lambda made, z: made([z], randomize_noise=False), made), [noise(2, 8)]


# PaddleScience


def points():
    return [{"x": noise(6, 1), "y": noise(6, 2)[:, :1]}]


_FIELD = (("x", "y"), ("u",), 2, 8)
_FOURIER = {"fourier": {"dim": 8, "scale": 1.0}, "random_weight": {"mean": 0.5, "std": 0.1}}
add("ppsci.arch.MLP", points, *_FIELD, weight_norm=True, activation="stan")
add("ppsci.arch.ModifiedMLP", points, *_FIELD)
add("ppsci.arch.PirateNet", points, *_FIELD, **_FOURIER)
add(
    "ppsci.arch.DeepONet",
    lambda: [{"u": noise(6, 5), "y": noise(6, 1)}],
    *("u", "y", "G", 5, 4, 1, 1, 8, 8),
)
add(
    "ppsci.arch.UNetEx",
    lambda: [{"x": noise(2, 3, 8, 8)}],
    "x",
    "y",
    3,
    1,
    3,
    (4, 8),
    weight_norm=False,
)
add(
    "ppsci.arch.LorenzEmbedding", lambda: [{"x": noise(2, 4, 3)}], ("x",), ("y", "z"), hidden_size=8
)
add("ppsci.arch.PhysformerGPT2", lambda: [{"x": noise(2, 4, 8)}], ("x",), ("y",), 1, 4, 8, 2)
add("ppsci.arch.FNO1d", lambda: [{"x": noise(2, 12, 2)}], ("x",), ("y",), 4, 4, 3, 2, 9)
add(
    "ppsci.arch.AFNONet",
    lambda: [{"x": noise(2, 3, 8, 8)}],
    *(("x",), ("y",), (8, 8), (2, 2), 3, 3, 8, 1),
    num_blocks=2,
)


@model("ppsci")
def HeatEquation():
    autodiff = find("ppsci.autodiff")

    def residual(field, inputs):
        inputs = {key: x.detach() for key, x in inputs.items()}
        for x in inputs.values():
            x.stop_gradient = False
        with paddle.set_grad_enabled(True):
            u = field(inputs)["u"]
            found = autodiff.jacobian(u, inputs["y"]) - autodiff.hessian(u, inputs["x"])
        autodiff.clear()
        return found

    return Applied(residual, find("ppsci.arch.MLP")(*_FIELD)), points()


# PaddleDetection


def picture():
    return [{"image": noise(4, 3, 64, 64)}]


def pyramid():
    return [[noise(4, 8, size, size) for size in (8, 4, 2)]]


_DET = "ppdet.modeling."
add(_DET + "backbones.CSPResNet", picture, [1] * 4, [16] * 5)
add(_DET + "backbones.CSPDarkNet", picture, depth_mult=0.1, width_mult=0.125)
add(_DET + "necks.FPN", pyramid, [8] * 3, 8, [1 / 8, 1 / 16, 1 / 32])
add(_DET + "necks.BiFPN", pyramid, [8] * 3, 8, 0)
add(_DET + "necks.CSPPAN", pyramid, [8] * 3, 8, 3)
add(_DET + "necks.CustomCSPPAN", pyramid, [8] * 3, [8] * 3, act="swish", block_num=1, spp=True)
add(_DET + "layers.DeformableConvV2", images(8, 4), 4, 6, 3, padding=1)
add(
    _DET + "transformers.DETRTransformer",
    lambda: [pyramid()[0][:2], paddle.ones([4, 16, 16])],
    num_queries=5,
    backbone_num_channels=8,
    hidden_dim=16,
    nhead=2,
    num_encoder_layers=1,
    num_decoder_layers=2,
    dim_feedforward=16,
)


@model("ppdet")
def ResNetWithDCN():
    options = {"freeze_at": -1, "freeze_norm": False, "return_idx": [1], "num_stages": 2}
    return find(_DET + "backbones.ResNet")(18, variant="d", dcn_v2_stages=[1], **options), picture()


@model("ppdet")
def PPYOLOEHead():
    """Boxes in evaluation mode; in training, label assignment and the three losses."""
    assigner = find(_DET + "assigners.TaskAlignedAssigner")(topk=3)
    options = {"static_assigner_epoch": 0, "assigner": assigner, "static_assigner": None}
    head = find(_DET + "heads.PPYOLOEHead")([8] * 3, 3, fpn_strides=(8, 16, 32), **options)
    targets = {
        "gt_bbox": paddle.to_tensor([[[8.0, 8, 40, 44], [20, 30, 60, 62]]] * 4),
        "gt_class": integers(0, 3, 4, 2, 1),
        "pad_gt_mask": paddle.ones([4, 2, 1]),
        "epoch_id": 0,
    }
    return head, [*pyramid(), targets]

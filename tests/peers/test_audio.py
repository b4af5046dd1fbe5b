"""The audio layers give Paddle's features and gradients, under its names for their tables."""

import numpy as np
import paddle
import pytest
from oracle import assert_same
from test_tensor_ops import positional

import tracer

MELS = {"sr": 8000, "n_fft": 64, "hop_length": 20, "n_mels": 10}
LAYERS = {
    "Spectrogram": {"n_fft": 64, "hop_length": None, "win_length": 41, "center": False},
    "MelSpectrogram": {**MELS, "window": ("gaussian", 9), "power": 1.5, "htk": True, "norm": 1.0},
    "LogMelSpectrogram": {**MELS, "pad_mode": "constant", "ref_value": 2.0, "top_db": 10.0},
    "MFCC": {**MELS, "n_mfcc": 6, "f_max": 3000.0, "amin": 0.1},
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_feature_layer_agrees_with_paddle(name):
    wave, found = np.random.default_rng(0).normal(size=(2, 300)).astype("float32"), []
    for framework in tracer, paddle:
        kind = getattr(framework.audio.features, name)
        layer, x = kind(**LAYERS[name]), framework.to_tensor(wave, stop_gradient=False)
        result = layer(x)
        result.square().mean().backward()
        found.append([positional(kind), list(layer.state_dict()), result, x.grad])
    for ours, theirs in zip(*found):
        assert_same(ours, theirs, 2e-4)

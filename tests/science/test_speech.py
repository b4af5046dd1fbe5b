"""Spectra against NumPy and SciPy, and a speech model on utterances of changing length."""

import numpy as np
import pytest
import scipy.signal
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer.audio import features
from tracer.signal import istft, stft
from tracer.static import InputSpec

T = tracer.to_tensor
HOP = 16


class Recognizer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.front = features.LogMelSpectrogram(8000, 64, HOP, 48, n_mels=8, top_db=80.0)
        self.gru, self.head = nn.GRU(8, 16), nn.Linear(16, 4)

    def forward(self, waves, frames):
        mels = self.front(waves).transpose([0, 2, 1]) / 20
        return self.head(self.gru(mels, sequence_length=frames)[0])


def utterances(samples, rng):
    """Two of them, in which each label is a tone. The second ends early."""
    labels = np.array([rng.permutation(3)[:2] + 1 for _ in range(2)])
    waves, lengths = np.zeros((2, samples), "float32"), np.array([samples, samples - 40])
    for wave, length, said in zip(waves, lengths, labels):
        time = np.arange(length)
        wave[:length] = np.sin(0.7 * said[2 * time // length] * time)
    return T(waves), T(lengths // HOP + 1), T(labels), T([2, 2])


@pytest.mark.slow
def test_a_recognizer_trains_on_any_length_in_four_compiles_and_saves(tmp_path):
    def trainer():
        tracer.seed(0)
        model = Recognizer()
        optimizer = tracer.optimizer.Adam(0.02, parameters=model.parameters())

        def step(waves, frames, labels, label_lengths):
            scores = model(waves, frames).transpose([1, 0, 2])
            loss = F.ctc_loss(scores, labels, frames, label_lengths)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return model, step

    rng = np.random.default_rng(0)
    batches = [utterances(samples, rng) for samples in rng.permutation(np.arange(200, 400, 4))]
    model, step = trainer()
    static = tracer.to_static(step, full_graph=True)
    with compiles() as seen:
        losses = [static(*batch).item() for batch in batches]
    assert len(seen) <= 4, seen
    assert np.mean(losses[-5:]) < losses[0] / 4

    tracer.jit.save(
        model, tmp_path / "model", [InputSpec([None, None]), InputSpec([None], "int64")]
    )
    loaded = tracer.jit.load(tmp_path / "model")
    waves, frames, *_ = utterances(531, rng)
    np.testing.assert_allclose(loaded(waves, frames), model(waves, frames), atol=1e-3)

    exact = tracer.to_static(trainer()[1], dynamic=False)
    np.testing.assert_allclose(losses[:3], [exact(*batch).item() for batch in batches[:3]], 1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_transforms_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(2, 6, 4))
    axes = rng.permutation(4)[: seed % 4 + 1].tolist()
    sizes, norm = rng.integers(1, 8, len(axes)).tolist(), ["backward", "ortho", "forward"][seed % 3]
    for name in "fftn", "ifftn", "rfftn", "irfftn":
        given = x if name == "rfftn" else x + 1j * x[::-1]
        found = getattr(tracer.fft, name)(T(given), sizes, axes, norm)
        expected = getattr(np.fft, name)(given, sizes, axes, norm)
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-12, strict=True)
    np.testing.assert_array_equal(tracer.fft.fftshift(T(x)), np.fft.fftshift(x))
    np.testing.assert_array_equal(tracer.fft.ifftshift(T(x), axes), np.fft.ifftshift(x, axes))


def test_stft_agrees_with_scipy_and_istft_undoes_it():
    x, window = (
        np.random.default_rng(0).normal(size=(2, 3, 50)),
        scipy.signal.get_window("hann", 12),
    )
    expected = scipy.signal.stft(x, 1, window, 12, 8, boundary="even", padded=False)[2]
    found = stft(T(x), 12, 4, window=T(window))
    np.testing.assert_allclose(found.numpy(), expected * window.sum(), atol=1e-12)
    back = istft(found, 12, 4, window=T(window), length=60).numpy()
    np.testing.assert_allclose(back[..., :50], x, atol=1e-12)
    assert back.shape[-1] == 60 and not back[..., 54:].any()


def test_features_of_silence_have_finite_gradients():
    x = tracer.zeros([1, 64])
    x.stop_gradient = False
    (features.MFCC(8000, 3, 16, n_mels=4)(x).sum() + features.Spectrogram(16)(x).sum()).backward()
    assert np.isfinite(x.grad.numpy()).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: stft(x, 32), "too few to reflect"),
        (lambda x: stft(x, 32, center=False), "does not fit"),
        (lambda x: stft(x, 4, window=x), "win_length is 4"),
        (lambda x: istft(stft(x, 4, 4), 4, 4, window=T([0.0, 1, 1, 1])), "uncovered"),
        (lambda x: tracer.fft.fftn(x, axes=[0, -1]), "distinct axes"),
        (lambda x: tracer.fft.rfft(x * 1j), "for real numbers"),
        (lambda x: tracer.fft.fft(x, 0), "at least one point"),
        (lambda x: features.MelSpectrogram(window="han_"), "han_"),
        (lambda x: features.MFCC(n_mfcc=80), "n_mfcc <= n_mels"),
    ],
)
def test_bad_arguments_name_the_cause_and_the_line(call, message):
    with pytest.raises(ValueError, match=f"(?s){message}.*test_speech.py"):
        call(tracer.ones([10]))

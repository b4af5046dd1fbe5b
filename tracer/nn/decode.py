"""Generating sequences one step at a time, and beam search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.cells import chosen
from tracer.nn.nests import flatten, map_structure
from tracer.tensor.creation import arange, full, zeros, zeros_like
from tracer.tensor.manipulation import stack
from tracer.tensor.selection import where

_NEVER = -1e9  # the score of what cannot happen. It is finite, so that sums of it still rank


class Decoder:
    """What `dynamic_decode` drives."""

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` reorders the samples, and so keeps `finished` and `lengths` itself."""
        return False

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """The first inputs and states, and which samples are finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize().")

    def step(
        self, time: Tensor, inputs: Any, states: Any, **kwargs: Any
    ) -> tuple[Any, Any, Any, Tensor]:
        """The outputs, the next states and inputs, and which samples are finished."""
        raise NotImplementedError(f"{type(self).__name__} does not define step().")

    def finalize(
        self, outputs: Any, final_states: Any, sequence_lengths: Tensor
    ) -> tuple[Any, Any]:
        """The results, from the outputs of all steps, time first. By default, those themselves."""
        return outputs, final_states


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences of each sample. Run it with `dynamic_decode`.

    `embedding_fn` turns ids into the cell's inputs, and `output_fn` its outputs into logits.
    """

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Any,
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Any] | None = None,
        output_fn: Callable[..., Any] | None = None,
    ) -> None:
        if beam_size < 1:
            raise ValueError(f"beam_size must be at least 1, not {beam_size}.")
        self.cell, self.beam_size = cell, beam_size
        self.start_token, self.end_token = start_token, end_token
        self.embedding_fn, self.output_fn = embedding_fn, output_fn

    @property
    def tracks_own_finished(self) -> bool:
        return True

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """[batch * beam_size, ...]: each sample once for each beam, as the cell sees them."""
        return x.repeat_interleave(beam_size, 0)

    # Subclasses in Paddle's toolkits call and override these by name.

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return x.unflatten(0, [x.shape[0] // self.beam_size, self.beam_size])

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return stack([x] * self.beam_size, 1)

    def _gather(self, x: Tensor, indices: Tensor, batch_size: Any = None) -> Tensor:
        return x[arange(x.shape[0]).unsqueeze(1), indices]

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: StateWrapper
    ) -> tuple[OutputWrapper, StateWrapper]:
        words = logits.shape[-1]
        if not 0 <= self.end_token < words:
            raise IndexError(located(f"end_token {self.end_token} is not among {words} logits."))
        only_end = where(arange(words) == self.end_token, 0.0, _NEVER)
        gains = where(beam_state.finished.unsqueeze(2), only_end, F.log_softmax(logits))
        totals = gains + beam_state.log_probs.unsqueeze(2)
        scores, places = totals.flatten(1).topk(self.beam_size)
        beams, ids = places // words, places % words
        kept = (next_cell_states, beam_state.finished, beam_state.lengths)
        states, finished, lengths = map_structure(lambda x: self._gather(x, beams, None), kept)
        lengths, finished = (
            lengths + (~finished).astype("int64"),
            finished | (ids == self.end_token),
        )
        return self.OutputWrapper(scores, ids, beams), self.StateWrapper(
            states, scores, finished, lengths
        )

    def _embedded(self, ids: Tensor) -> Any:
        return ids if self.embedding_fn is None else self.embedding_fn(ids)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, StateWrapper, Tensor]:
        shape = [flatten(initial_cell_states)[0].shape[0], self.beam_size]
        # The beams start out equal, so only the first is alive.
        scores = where(arange(self.beam_size) == 0, 0.0, _NEVER).expand(shape)
        cell_states = map_structure(self._expand_to_beam_size, initial_cell_states)
        states = self.StateWrapper(cell_states, scores, zeros(shape, "bool"), zeros(shape, "int64"))
        return self._embedded(full(shape, self.start_token, "int64")), states, states.finished

    def step(
        self, time: Tensor, inputs: Any, states: StateWrapper, **kwargs: Any
    ) -> tuple[OutputWrapper, StateWrapper, Any, Tensor]:
        merged = map_structure(self._merge_batch_beams, (inputs, states.cell_states))
        logits, cell_states = map_structure(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(
        self, outputs: OutputWrapper, final_states: Any, sequence_lengths: Tensor
    ) -> tuple[Tensor, Any]:
        """The ids of each beam, [steps, batch, beam_size], and the last states."""
        return F.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Step `decoder` until all samples finish or, as in Paddle, `max_step_num + 1` times.

    Returns the outputs, the last states and, with `return_length`, the lengths. `impute_finished`
    freezes the states of finished samples. `is_test` makes no difference: to save memory, use
    `no_grad`. The number of steps depends on values, so `to_static` runs this deferred.
    """
    inputs, states, finished = decoder.initialize(inits)
    lengths = zeros_like(finished, "int64")
    steps: list[Any] = []
    while (max_step_num is None or len(steps) <= max_step_num) and not finished.all():
        time = full([1], len(steps), "int64")
        outputs, following, inputs, ends = decoder.step(time, inputs, states, **kwargs)
        steps.append(outputs)
        if decoder.tracks_own_finished:
            states, finished, lengths = following, ends, getattr(following, "lengths", lengths)
        else:
            finished = finished | ends
            lengths = lengths + (~finished).astype("int64")
            states = chosen(finished, states, following) if impute_finished else following
    if not steps:
        raise ValueError(located("dynamic_decode: all samples are finished before the first step."))
    outputs = map_structure(lambda *parts: stack(parts), *steps)
    outputs, states = decoder.finalize(outputs, states, lengths)
    if not output_time_major:
        outputs = map_structure(lambda x: x.transpose(0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)

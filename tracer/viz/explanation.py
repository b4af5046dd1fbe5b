"""The display of `explain()`."""

from __future__ import annotations

from tracer.jit.history import Event, Explanation
from tracer.viz import markup
from tracer.viz.markup import escape

_COLOURS = {"trace": markup.GREEN, "recompile": markup.ORANGE}


def explanation_html(explanation: Explanation) -> str:
    if not explanation.events:
        return markup.page(markup.heading(explanation.name, "not called yet"))
    head = "".join(f"<th>{name}</th>" for name in ("", "event", "times", "cause", "where"))
    rows = "".join(_row(number, event) for number, event in enumerate(explanation.events, 1))
    table = f'<table class="prose"><tr>{head}</tr>{rows}</table>'
    return markup.page(markup.heading(explanation.name) + table)


def _row(number: int, event: Event) -> str:
    where = "<td></td>"
    if source := event.source:
        where = (
            f'<td class="wraps" title="{escape(source)}">'
            f'<span class="dim">{escape(markup.place(source))}</span> '
            f"{escape(markup.shortened(markup.code_at(source), 100))}</td>"
        )
    kind = markup.tag(event.kind, _COLOURS.get(event.kind, markup.RED))
    return (
        f"<tr><th>{number}</th><td>{kind}</td><td>{event.count:,}</td>"
        f'<td class="wraps">{escape(event.cause)}</td>{where}</tr>'
    )

"""What all displays share: escaping, colours and the style sheet.

Text takes the page's colour and fills are translucent, so one style suits light and dark themes.
"""

from __future__ import annotations

import html
import linecache
import os
import re

from tracer.ir.block import Source

BLUE, ORANGE, GREEN, RED, GREY = "#3987e5", "#e07b28", "#2ca365", "#e5484d", "#8b919a"
MONOSPACE = "ui-monospace,SFMono-Regular,Menlo,Consolas,DejaVu Sans Mono,monospace"

# XML cannot hold these, even as entities.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")

# The class is doubled to outweigh the notebook's own rules for tables.
_STYLE = f"""
.tracer{{font:12px/1.5 {MONOSPACE};overflow-x:auto;padding:2px 0}}
.tracer .dim{{opacity:.7}}
.tracer .tag{{border-radius:4px;padding:1px 6px;white-space:nowrap}}
.tracer.tracer table{{border-collapse:collapse;margin:4px 0;font:inherit;table-layout:auto}}
.tracer.tracer.tracer table tr{{background:none;border:0}}
.tracer.tracer td,.tracer.tracer th{{padding:2px 8px;text-align:right;white-space:nowrap;border:0}}
.tracer.tracer th{{font-weight:400;opacity:.7}}
.tracer.tracer .prose td,.tracer.tracer .prose th{{text-align:left;vertical-align:top;
padding:4px 14px 4px 0;border-bottom:1px solid {GREY}44}}
.tracer.tracer td.wraps{{white-space:normal;min-width:16em}}
.tracer .row{{display:flex;gap:1ch;max-width:100%}}
.tracer .row:hover{{background:{GREY}22}}
.tracer .count{{margin-left:auto;padding-left:4ch;white-space:nowrap}}
.tracer .tree{{width:fit-content;min-width:40ch}}
.tracer .members{{margin-left:.5ch;padding-left:1.5ch;border-left:1px solid {GREY}55}}
.tracer .row::before{{content:"\\a0";flex:none;width:1ch}}
.tracer summary.row{{cursor:pointer;list-style:none}}
.tracer summary.row::before{{content:"▸"}}
.tracer details[open]>summary.row::before{{content:"▾"}}
"""


def escape(item: object) -> str:
    """`item` as text that is safe in HTML and SVG, attributes included."""
    return html.escape(_UNPRINTABLE.sub("\ufffd", str(item)))


def page(body: str) -> str:
    """A complete display. MathJax would otherwise typeset names that have a `$` in them."""
    return f'<div class="tracer tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{body}</div>'


def heading(title: str, *facts: str) -> str:
    return f'<div><b>{escape(title)}</b> <span class="dim">{escape(" · ".join(facts))}</span></div>'


def tag(text: str, colour: str) -> str:
    return f'<span class="tag" style="background:{colour}38">{escape(text)}</span>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def place(source: Source) -> str:
    """The file or cell and the line, without the folder."""
    return os.path.basename(str(source))


def code_at(source: Source) -> str:
    return linecache.getline(source.file, source.line).strip()

"""Every Python block of the README and the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]


def script_of(text):
    """The page with all but its Python blanked, so that a traceback has the page's line numbers."""
    lines, indent = [], None
    for line in text.splitlines():
        if fence := re.fullmatch(r"( *)```(\w*)\s*", line):
            indent = len(fence[1]) if fence[2] == "python" else None
        lines.append("" if fence or indent is None else line[indent:])
    return "\n".join(lines) + "\n"


def test_only_python_blocks_are_kept_each_on_its_own_line():
    page = "Text\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  b = a\n  ```"
    assert script_of(page).splitlines() == ["", "", "a = 1", *[""] * 6, "b = a", ""]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    script, folder = tmp_path / f"{page.stem}_page.py", tmp_path / "empty"
    script.write_text(script_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    folder.mkdir()
    done = subprocess.run(
        [sys.executable, script], cwd=folder, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = [link for link in re.findall(r"\]\(([^)#]+)[^)]*\)", prose) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []

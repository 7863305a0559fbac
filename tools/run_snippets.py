"""Run the Python in a Markdown file or a notebook as one program, in a temporary folder.

Usage: python tools/run_snippets.py FILE
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path


def snippets(path: Path) -> list[str]:
    """The code cells of a notebook, or the fenced ``python`` blocks of Markdown."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    return re.findall(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)


def run(path: Path) -> None:
    if not (sources := snippets(path)):
        raise ValueError(f"{path} has no Python to run.")
    namespace, previous = {"__name__": "__main__"}, Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            for number, source in enumerate(sources, start=1):
                exec(compile(source, f"<{path.name}, block {number}>", "exec"), namespace)
        finally:
            os.chdir(previous)


if __name__ == "__main__":
    run(Path(sys.argv[1]))

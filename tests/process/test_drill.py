"""scripts/drill, on a fake engine that follows the measured H200, and the tutorial made from it."""

import os
import re

from support import REPO


def commands_in(text):
    return re.findall(r"^\$ (.*)", text, re.MULTILINE)


def test_the_drill_passes_and_the_tutorial_follows_it(project):
    project.use_fakes(gpus=1)
    project.env |= {"FAKE_FREE_GIB": "139.13", "PATH": f"{project.bin}:{os.environ['PATH']}"}
    output = project.run("new", program=REPO / "scripts/drill").stdout

    tutorial = (REPO / "docs/tutorial.md").read_text()
    assert commands_in(tutorial) == commands_in(output)
    source = re.search(r"```python\n#.*?\n(.*?)```", tutorial, re.DOTALL)[1]
    mended = (project.root / "new/registered/test_qwen.py").read_text()
    assert source.replace("    mem_fraction=0.995,\n", "") == mended
    assert "First passed on 2026-12-03" in (project.root / "new/report.html").read_text()
    assert "gpu-oom during start-up (allocating the KV cache)" in output
    assert "least_headroom_gib" not in (project.root / "new/out/junit.xml.previous").read_text()
    assert "predicts" not in output.partition("$ moe-harness tune")[2]

    assert "exists" in project.refusal("new", program=REPO / "scripts/drill")

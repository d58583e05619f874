"""The examples in the docs run, and the links lead somewhere."""

import re
from pathlib import Path

from support import ROOT, blocks, run


def test_serving_examples():
    names = {}
    for language, code in blocks("serving.md", "sh", "python"):
        run("bash", "-ec", code) if language == "sh" else exec(code, names)
    assert names["result"].metrics["test"]["auc"] > 0.75
    assert Path("scored.csv").read_text().startswith("user,item,rating,click_probability,predicted_rating\n1,31,")
    assert Path("exported/model.onnx").exists()


def test_links():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"

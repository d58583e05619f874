"""The examples in the docs run, and the links lead somewhere."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, run


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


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


@pytest.mark.slow
def test_a_model_added_as_the_docs_say_meets_the_contract(tmp_path):
    for name in ("src", "conf", "tests"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (_, model), (_, settings) = blocks("architecture.md", "python", "yaml")
    (tmp_path / "src/crossfield/models/nfm.py").write_text(model)
    (tmp_path / "conf/model/nfm.yaml").write_text(settings)
    printed = run(
        sys.executable, "-m", "pytest", "tests/models", "-k", "nfm", cwd=tmp_path, PYTHONPATH=f"{tmp_path}/src"
    )
    assert "8 passed" in printed

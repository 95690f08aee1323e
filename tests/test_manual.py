"""The examples in the README, the docs and each command's help."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from commands import succeeds
from shapes import stripes, write_classes

from fewshot_tf import zoo
from fstf.main import fstf

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def commands(text):
    lines = re.findall(r"^ *fstf (.*?)(?: > \S+)?$", text.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """The files that the examples mention."""
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", ["healthy", "rust"], 3)
    shutil.copytree(write_classes(tmp_path / "test", ["healthy", "rust"], 1, 5), "new")
    stripes(1, 9).save("leaf.jpg")
    for name in ("100.tar", "best_model.tar", "classes.txt"):
        Path(name).touch()


def assert_valid(words):
    """For commands that take hours, or need the benchmarks' data."""
    options = fstf.commands[words[0]].make_context(words[0], words[1:]).params
    if words[0] == "train":
        zoo.resolve_recipe(options["recipe"], options["changes"])


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_is_valid_and_every_link_leads_somewhere(page):
    for words in commands("\n".join(blocks(page, "sh"))):
        assert_valid(words)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            titles = re.findall("^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


@pytest.mark.parametrize("name", sorted(fstf.commands))
def test_each_commands_help_has_a_valid_example(name):
    examples = [words for words in commands(succeeds(name, "--help").out) if words[0] == name]
    assert examples
    for words in examples:
        assert_valid(words)


def test_the_practitioners_pages_run_as_written(capsys):
    for page in ("README.md", "classifier.md", "explanations.md"):
        if page == "classifier.md":  # it starts anew
            shutil.rmtree("classifier")
        for words in commands(blocks(page, "sh")[0]):
            succeeds(*words)
    names = {}
    for block in (*blocks("classifier.md", "python"), *blocks("explanations.md", "python")):
        exec(block, names)
    assert capsys.readouterr().out.splitlines() == ["rust", "[1. 1. 1.]"]
    assert {"leaf.explain.png", "leaf.png", "report.html"} <= {p.name for p in Path().iterdir()}


def test_the_lrp_page_runs_as_written(monkeypatch):
    class Mirror(keras.Layer):
        def call(self, images):
            return images[:, :, ::-1]

    layers = [keras.Input((8, 8, 3)), Mirror(), keras.layers.Flatten(), keras.layers.Dense(2)]
    monkeypatch.setattr(keras.applications, "ResNet50", lambda: keras.Sequential(layers))
    names = {"images": np.ones((1, 8, 8, 3), np.float32), "Mirror": Mirror}
    first, *others = blocks("lrp.md", "python")
    for block in ("import fewshot_tf", *others, first):
        exec(block, names)
    assert names["heatmaps"].shape == (1, 8, 8) and names["heatmaps"].std() > 0


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("fstf pre", "predict"),
        ("fstf train ldp", "ldpnet ldpnet-small"),
        ("fstf fit photos --model uni", "universal"),
        ("fstf fit pho", "files: default"),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_FSTF_COMPLETE=bash_source fstf)"
        compopt() {{ echo -n "files: $2"; }}
        COMP_WORDS=({typed}); COMP_CWORD={len(typed.split()) - 1}
        _fstf_completion fstf; echo -n "${{COMPREPLY[*]}}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=os.environ | path, capture_output=True)
    assert done.stdout.decode() == offered

"""Commands that are killed, interrupted or starved, each in a fork of this process.

    python tests/mishaps.py FOLDER TRIALS

Prints, as JSON, how many trials of each kind ended a command early. Any damage is an assertion
error. TensorFlow is imported once and computes only in the forks, so a trial takes seconds.
"""

import json
import os
import random
import resource
import shutil
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import numpy as np
from commands import fstf
from safetensors.numpy import load_file
from shapes import write_classes

import fewshot_tf.serving.export
import fewshot_tf.training.train  # noqa: F401
from fstf.terminal import load_tensorflow

SMALL = ["--backbone", "conv4", "--image-size", 16, "--ways", 2, "--shots", 2, "--queries", 2]
TRAIN = ["train", "protonet", *SMALL, "--epochs", 3, "--episodes", 2, "--data", "../photos"]
COMMANDS = {
    "train": [*TRAIN, "--out", "run", "--resume"],
    "fit": ["fit", "../photos", "--model", "../clean/run", "--out", "fitted", "--overwrite"],
    "export": ["export", "--model", "../clean/fitted", "--out", "served"],
}
WRITES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "sqlite3.connect"}


def start(words, before=lambda: None):
    """Begin a command in a fork, and return a function that waits for its exit code and notes."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)

        def finish():
            with os.fdopen(reader) as pipe:
                notes = pipe.read()
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), notes

        return finish
    try:
        before()
        code, _, notes = fstf(*words)
    except BaseException:
        code, notes = 99, traceback.format_exc()
    os.write(writer, notes.encode())
    os._exit(code)


def succeeds(words, before=lambda: None):
    code, notes = start(words, before)()
    assert code == 0, (words, code, notes)
    return notes


def on_write(act):
    """Call `act` with a running number just before each change to the disk."""
    numbers = iter(range(10**9))

    def hook(event, arguments):
        if event in WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            act(next(numbers))

    sys.addaudithook(hook)


def mishap(kind, seconds, writes, size, chance):
    """What to arrange in the fork. `chance` is in [0, 1) and picks the moment."""

    def after_a_while(sign):
        threading.Timer(chance * seconds, os.kill, (os.getpid(), sign)).start()

    def at_a_write(number):
        if number == int(chance * writes):
            os.kill(os.getpid(), signal.SIGKILL)

    return {
        "kill at a time": lambda: after_a_while(signal.SIGKILL),
        "kill at a write": lambda: on_write(at_a_write),
        "Ctrl-C": lambda: after_a_while(signal.SIGINT),
        "no space": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (int(size**chance),) * 2),
    }[kind]


def assert_whole(folder):
    """Its weights and features are those of the undisturbed command."""
    for expected in Path("../clean", folder).rglob("*.safetensors"):
        found = Path(*expected.parts[2:])
        np.testing.assert_equal(load_file(found), load_file(expected))
    names = [{p.name for p in Path(root, folder).rglob("*")} for root in (".", "../clean")]
    assert names[0] == names[1]


def check(name):
    if name == "train":
        if Path("run/model").exists():
            assert_whole("run/model")
        succeeds(COMMANDS[name])
        assert_whole("run/model")
    elif name == "fit":
        if not Path("fitted").exists():  # between the two renames, the old one waits beside it
            [aside] = Path().glob("fitted.previous-*")
            aside.rename("fitted")
        assert_whole("fitted")
        succeeds(COMMANDS[name])  # from whatever reached the cache
        assert_whole("fitted")
    else:
        assert Path("served/1").is_dir()
        expected = {path.name for path in Path("../clean/served/1").rglob("*")}
        for version in Path("served").glob("[0-9]*"):
            assert {path.name for path in version.rglob("*")} == expected


def enter(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.chdir(folder)


def share_a_folder(home):
    enter(home / "shared")
    for finish in [start(TRAIN), start(TRAIN)]:
        assert finish()[0] == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["protonet", "protonet-2"]
    for finish in [start([*COMMANDS["fit"][:-2], out]) for out in ("fitted", "other")]:
        code, notes = finish()
        assert code == 0 and "Warning" not in notes, notes
    assert_whole("fitted")


def main(home, trials):
    load_tensorflow()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    os.environ["FSTF_CACHE"] = "cache"
    write_classes(home / "photos", "ab", 5)
    enter(home / "clean")
    extents, stopped, chances = {}, Counter(), random.Random(0)
    for name, words in COMMANDS.items():
        started = time.monotonic()
        notes = succeeds(words, lambda: on_write(lambda _: print("<write>", file=sys.stderr)))
        largest = max(path.stat().st_size for path in Path().rglob("*"))
        extents[name] = (time.monotonic() - started, notes.count("<write>"), largest)
    for name, words in COMMANDS.items():
        for kind in ("kill at a time", "kill at a write", "Ctrl-C", "no space"):
            for trial in range(trials):
                enter(home / "trial")
                for earlier in ("fitted", "served"):
                    shutil.copytree(home / "clean" / earlier, earlier)
                chance = (trial + chances.uniform(0, 0.8)) / trials
                code, notes = start(words, mishap(kind, *extents[name], chance))()
                assert code in (0, 1, -signal.SIGKILL), (name, kind, chance, code, notes)
                if code == 1:
                    ending = "Aborted!" if kind == "Ctrl-C" else "Error: "
                    assert notes.splitlines()[-1].startswith(ending), (name, kind, notes)
                stopped[f"{name}: {kind}"] += code != 0
                check(name)
    share_a_folder(home)
    print(json.dumps(stopped, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))

"""TF Serving's folder of numbered versions, and the commands that serve it. No TensorFlow."""

import csv
import io
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..errors import FewShotError
from ..locations import MANIFEST, RUN_MANIFEST

GRAPH = "saved_model.pb"
WARM_UP = Path("assets.extra/tf_serving_warmup_requests")
EXAMPLE = Path("assets.extra/example.jpg")
MODEL_NAME = "classifier"
REST_PORT, GRPC_PORT = 8501, 8500


def require_version_folder(folder: Path) -> None:
    """Refuse a folder that is something other than a place for versions."""
    if folder.exists() and not folder.is_dir():
        raise FewShotError(f"{folder} is a file: choose a folder for --out")
    if (folder / GRAPH).exists():
        raise FewShotError(f"{folder} is one version of an export: pass the folder above it")
    strays = [path for path in _versions(folder) if not (path / GRAPH).is_file()]
    strays += [path for name in (MANIFEST, RUN_MANIFEST) if (path := folder / name).exists()]
    if strays:
        raise FewShotError(
            f"{folder} holds {strays[0].name!r}, which is not an export: choose another --out"
        )


def publish(folder: Path, write: Callable[[Path], None]) -> Path:
    """Have `write` fill a hidden folder, then rename that to the next free number."""
    folder.mkdir(parents=True, exist_ok=True)
    # Not `storage.staged`, which would replace a version that another export has just taken.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".fstf-") as scratch:
        draft = Path(scratch) / "draft"
        write(draft)
        while True:
            version = folder / str(1 + max((int(p.name) for p in _versions(folder)), default=0))
            try:
                return draft.rename(version)
            except OSError:
                if not version.exists():
                    raise


def docker_command(version: Path) -> str:
    mount = io.StringIO()  # Docker reads this option as a row of CSV
    source, target = version.resolve().parent, f"/models/{MODEL_NAME}"
    fields = ["type=bind", f"source={source}", f"target={target}", "readonly"]
    csv.writer(mount, lineterminator="").writerow(fields)
    ports = [word for port in (REST_PORT, GRPC_PORT) for word in ("-p", f"127.0.0.1:{port}:{port}")]
    options = [*ports, "--mount", mount.getvalue(), "-e", f"MODEL_NAME={MODEL_NAME}"]
    return shlex.join(["docker", "run", "--rm", *options, "tensorflow/serving"])


def curl_command(version: Path) -> str:
    """The body goes through a pipe, as a photograph is too long for an argument."""
    body = shlex.quote('{"instances": [{"b64": "%s"}]}')
    image = shlex.quote(str(version.resolve() / EXAMPLE))
    url = f"http://127.0.0.1:{REST_PORT}/v1/models/{MODEL_NAME}:predict"
    return f"""printf {body} "$(base64 < {image} | tr -d '\\n')" | curl -sS -d @- {url}"""


def _versions(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[0-9]*") if path.name.isdecimal())

"""A checkpoint's tensors. PyTorch's restricted reader runs none of the file's code."""

from pathlib import Path

import numpy as np

from ..errors import FewShotError

STATES = ("state_model", "model_state", "state", "state_dict")  # the student, where there are two


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError as error:
        raise FewShotError("importing needs PyTorch: pip install 'torch>=2.6'") from error
    if torch.__version__ < "2.6":  # it compares as a version
        raise FewShotError("PyTorch before 2.6 cannot read a checkpoint safely: upgrade it")
    # CAN's checkpoints hold their accuracy as a NumPy scalar.
    scalar = np.float64(0).__reduce__()[0]
    numbers = [np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType]
    numbers += [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]  # type: ignore[misc]
    with path.open("rb") as file, torch.serialization.safe_globals(numbers):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise FewShotError(
                f"{path} is damaged, is not a PyTorch checkpoint, or holds more than tensors "
                f"and numbers ({type(error).__name__}): save its state dict alone"
            ) from error
    if isinstance(content, dict):
        content = next((content[key] for key in STATES if key in content), content)
    if not (isinstance(content, dict) and all(map(torch.is_tensor, content.values()))):
        raise FewShotError(f"{path} holds no weights under {', '.join(STATES)}")
    return {
        str(name).removeprefix("module.").removeprefix("feature."): tensor.detach().float().numpy()
        for name, tensor in content.items()
    }

"""Model files: tensors and a JSON header in one safetensors file. Loading one executes no code."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from stormgen import __version__
from stormgen.errors import StormGenError
from stormgen.learning.migration import FORMAT_VERSION, Header, Tensors, migrate_model
from stormgen.runtime.atomic_write import PathLike, write_file_atomically
from stormgen.runtime.format_version import check_format_version

SHIPPED_MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
SHIPPED_MODEL_NAME = "shipped"
_METADATA_KEY = "stormgen"


def load_model_file[Network: nn.Module, Model](
    source: PathLike | None,
    *,
    kind: str,
    shipped_file_name: str,
    presets: Mapping[str, Callable[..., Network]],
    create_model: Callable[[Network, Header, str], Model],
) -> Model:
    """Load a model of any supported format version, and return `create_model(network, header, name)`.

    `source` is a path, or None or "shipped" for the packaged file `shipped_file_name`. `presets` maps the
    header's preset to the constructor of its network, which is called with the header's settings. The
    network is on the CPU in evaluation mode, and `name` is the file name or "shipped".
    """
    shipped_path = SHIPPED_MODEL_DIRECTORY / shipped_file_name
    path = shipped_path if source is None or str(source) == SHIPPED_MODEL_NAME else Path(source)
    name = SHIPPED_MODEL_NAME if path == shipped_path else path.name
    tensors, header = read_tensors(path, kind)
    try:
        tensors, header = migrate_model(tensors, header)
        network = presets[header["preset"]](**header["settings"])
        network.load_state_dict(tensors)
        return create_model(network.eval(), header, name)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise StormGenError(
            f"{path} is damaged: its weights do not match its settings. Copy it again, or retrain."
        ) from error


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a model file atomically. `kind` is the type of model, which `read_tensors` verifies."""
    full_header = {"format_version": FORMAT_VERSION, "kind": kind, "stormgen_version": __version__, **header}
    content = save(
        {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()},
        metadata={_METADATA_KEY: json.dumps(full_header)},
    )
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_tensors(path: Path, kind: str) -> tuple[Tensors, Header]:
    """Return the tensors and header of a model file as stored, without migration."""
    if not path.is_file():
        raise StormGenError(f"{path}: no such file. Give the .safetensors file of a trained {kind}.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_METADATA_KEY])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        version = int(header["format_version"])
        stored_kind = header["kind"]
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise StormGenError(
            f"{path} is damaged or is not a StormGen {kind}. Copy it again, or train a new one."
        ) from error
    check_format_version(path, version, FORMAT_VERSION)
    if stored_kind != kind:
        raise StormGenError(f"{path} holds a {stored_kind}, not a {kind}. Give a {kind} file.")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise StormGenError(f"{path} is damaged: some weights are not finite. Copy it again, or retrain.")
    return tensors, header

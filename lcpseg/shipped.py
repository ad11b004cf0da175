"""Locate the shipped models."""

from pathlib import Path

from lcpseg.errors import ModelError

_PACKAGE = Path(__file__).parent
# A wheel has the models inside the package; a checkout has them in the repository root.
MODELS_DIRECTORY = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def list_shipped_models() -> dict[str, Path]:
    """Return the path of each shipped model, by name."""
    return dict(sorted((path.stem, path) for path in MODELS_DIRECTORY.glob("*.safetensors")))


def find_model(name_or_path: str | Path) -> Path:
    """Return the file of the shipped model named `name_or_path`, or else the file at that path."""
    shipped = list_shipped_models()
    path = shipped.get(name_or_path) if isinstance(name_or_path, str) else None
    path = path or Path(name_or_path)
    if not path.is_file():
        raise ModelError(f"{path}: no such model; give a model file or one of: {', '.join(shipped)}")
    return path

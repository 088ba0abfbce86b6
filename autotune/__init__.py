from pathlib import Path
_root = Path(__file__).parent.parent
if (_root / "pyproject.toml").exists():
    __path__.append(str(_root))

"""Published packages, untouched, under `adapt`. They run only when this folder is named:

pip install -r tests/packages/requirements.txt
pytest tests/packages
"""

from pathlib import Path

HERE = Path(__file__).parent


def pytest_ignore_collect(collection_path, config):
    named = [Path(arg.partition("::")[0]).resolve() for arg in config.args]
    return None if any(path.is_relative_to(HERE) for path in named) else True

"""Print the minimum versions that pyproject.toml declares, as pip requirements."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["plot"]:
    name, minimum = requirement.split(">=")
    print(f"{name}=={minimum}")

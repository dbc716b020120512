"""Reading YAML and JSON, and turning it into checked settings."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from .errors import DataError


def parse_yaml(text: str | bytes, origin: object) -> Any:
    """YAML 1.2, in which `1e-4` is a number, `no` is a word, and a repeated key is an error."""
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise DataError(f"{origin}: not valid YAML: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> dict[str, Any]:
    content = parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise DataError(f"{path}: expected keys and values")
    return content


def read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return [line.rstrip("\n") for line in file]
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DataError(f"{path}: not valid JSON: {error}") from error


def validated[Settings](kind: type[Settings], values: Any, origin: object) -> Settings:
    """Build a dataclass and those inside it. An unknown key or a wrong type is an error that names it."""
    try:
        return TypeAdapter(kind).validate_python(values, extra="forbid")
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("unknown key" if problem["type"] == "unexpected_keyword_argument" else problem["msg"])
            for problem in error.errors()
        ]
        raise DataError(f"{origin}: {'; '.join(problems)}") from error

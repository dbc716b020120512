"""The package's code as the Hub runs it: one flat folder."""

import re
from importlib.util import resolve_name
from pathlib import Path

ENTRY = "proposal.pipeline_pfrpn"
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.[\w.]*) import", re.MULTILINE)
_IS_FLAT = not __name__.endswith(".model.remote_code")


def flat_name(module: str) -> str:
    """`model.dense.loss` becomes `model_dense_loss`. The files that a config names keep Transformers' own form."""
    return module.rpartition(".")[2] if module.endswith("_pfrpn") else module.replace(".", "_")


def flat_sources() -> dict[str, str]:
    """Each file that the proposal pipeline and the model import, by its name in a repository."""
    if _IS_FLAT:
        # Transformers has copied here only what the loaded class needs.
        return {file.name: file.read_text(encoding="utf-8") for file in Path(__file__).parent.glob("[!_]*.py")}
    root, sources, waiting = Path(__file__).parents[1], {}, [ENTRY, "model.modeling_pfrpn"]
    while waiting:
        module = waiting.pop()
        if (name := f"{flat_name(module)}.py") not in sources:
            text = root.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")

            def flatten(found: re.Match[str], package: str = f"root.{module}".rpartition(".")[0]) -> str:
                waiting.append(resolve_name(found[2], package).removeprefix("root."))
                return f"{found[1]}from .{flat_name(waiting[-1])} import"

            sources[name] = _RELATIVE_IMPORT.sub(flatten, text)
    return sources

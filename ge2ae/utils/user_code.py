"""Finds the user's own Python code behind some modules, and fingerprints it without its comments and layout."""

import ast
import importlib.util
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ge2ae.utils.storage import fingerprint

OPENMMLAB = {"mmengine", "mmcv", "mmdet", "mmseg", "mmpretrain"}
#: ge2ae and what it builds on. Their versions are recorded, and an upgrade makes no other run.
LIBRARIES = {"ge2ae", "numpy", "torch", "torchvision", "timm", "transformers", *OPENMMLAB}
#: Code that has one of these names can reach a definition without naming it.
REFLECTION = {"globals", "locals", "eval", "exec", "__name__"}
DYNAMIC_IMPORTS = {"import_module", "__import__"}

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class UserModule:
    """A module of the user's.

    Attributes:
        path: Its source file.
        digest: The fingerprint of its code.
    """

    path: Path
    digest: str


def is_library(name: str) -> bool:
    """Tell whether a module is Python's, ours, or of a package that we build on."""
    top = name.partition(".")[0]
    if top not in sys.stdlib_module_names:
        return top in LIBRARIES
    spec = _find(top)  # A user's `trace.py` hides Python's.
    return not (spec and spec.has_location) or Path(str(spec.origin)).is_relative_to(Path(ast.__file__).parent)


def is_users(name: str) -> bool:
    """Tell whether a module is the user's own: none of Python's, of ours, or of an installed package."""
    spec = None if is_library(name) else _find(name)
    if spec is None or not spec.has_location:
        return False
    return not {"site-packages", "dist-packages"} & set(Path(str(spec.origin)).parts)


def find_code(names: Iterable[str]) -> dict[str, UserModule]:
    """Return these modules, and each of the user's that they import at any depth. It imports none.

    A package that is named counts even where pip has installed it, as it has a plug-in.
    """
    waiting = [name for name in names if not is_library(name)]
    named_packages = {name.partition(".")[0] for name in waiting}
    return _follow(waiting, named_packages)


def code_fingerprint(modules: dict[str, UserModule]) -> str:
    """Return a fingerprint of the result of `find_code`, which is the same wherever the files lie."""
    return fingerprint({name: module.digest for name, module in modules.items()})


def fingerprint_of_use(name: str, used: Collection[str]) -> str:
    """Fingerprint what a module runs for those who use only some of its names, with the user's modules that it imports.

    So adding a second model to a file leaves the first as it is.
    """
    spec = _find(name)
    tree = spec and _parse(spec)
    if not spec or not tree:
        return fingerprint(name)
    needed = ast.Module(_needed_statements(tree, set(used)), [])
    imported = _follow([*_imports(needed, spec), spec.parent or ""], named_packages=set())
    return fingerprint([_shape(needed), code_fingerprint(imported)])


def _follow(waiting: list[str], named_packages: set[str]) -> dict[str, UserModule]:
    found = {}
    seen = {""}
    while waiting:
        name = waiting.pop()
        if name in seen or is_library(name):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])  # Importing a module runs its package.
        spec = _find(name)
        if not (spec and spec.has_location and (name.partition(".")[0] in named_packages or is_users(name))):
            continue
        path = Path(str(spec.origin))
        tree = _parse(spec)
        found[name] = UserModule(path, fingerprint(_shape(tree) if tree else _read(path).hex()))
        if tree:
            waiting += _imports(tree, spec)
    return found


def _find(name: str) -> ModuleSpec | None:
    """Find a module without importing its package, which `importlib.util.find_spec` would."""
    if name == "__main__":
        return None
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, _ = name.rpartition(".")
    with suppress(ImportError, ValueError, KeyError):
        if not package:
            return importlib.util.find_spec(name)
        parent = _find(package)
        if parent and parent.submodule_search_locations:
            return PathFinder.find_spec(name, list(parent.submodule_search_locations))
    return None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:  # It lies in an archive, or is gone since its import.
        return b""


def _parse(spec: ModuleSpec) -> ast.Module | None:
    """Parse a module, unless it is compiled or is no valid Python."""
    path = Path(str(spec.origin))
    return _parse_source(_read(path)) if path.suffix == ".py" else None


@cache
def _parse_source(source: bytes) -> ast.Module | None:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    for node in tree.body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            node.test = ast.Constant(False)
            node.body = []
    tree.body = [node for node in tree.body if not isinstance(node, ast.If) or node.body or node.orelse]
    return tree


def _shape(node: object) -> object:
    """Describe a syntax tree without docstrings. Unlike `ast.dump`, it gives the same in each version of Python."""
    if isinstance(node, list):
        return [_shape(each) for each in node if not (isinstance(each, ast.Expr) and _is_text(each.value))]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return node


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _imports(tree: ast.Module, spec: ModuleSpec) -> Iterator[str]:
    """Yield the name of all that a module may import, also within its functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                package = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
                yield package
                yield from (f"{package}.{alias.name}" for alias in node.names)
    if DYNAMIC_IMPORTS & _mentioned(tree):
        yield from (word for word in _mentioned(tree) if all(map(str.isidentifier, word.split("."))))
        if spec.parent:
            siblings = pkgutil.iter_modules([str(Path(str(spec.origin)).parent)], f"{spec.parent}.")
            yield from (each.name for each in siblings)


def _needed_statements(tree: ast.Module, used: set[str]) -> list[ast.stmt]:
    """Return a module's statements, less the plain definitions that neither the others nor the `used` names reach."""
    if any(isinstance(node, ast.Name) and node.id in REFLECTION for node in ast.walk(tree)):
        return tree.body
    unused = [node for node in tree.body if isinstance(node, Definition) and not node.decorator_list]
    added = [node for node in tree.body if node not in unused]
    while True:
        used = used.union(*map(_mentioned, added))
        added = [node for node in unused if node.name in used]
        if not added:
            return [node for node in tree.body if node not in unused]
        unused = [node for node in unused if node not in added]


def _mentioned(tree: ast.AST) -> set[str]:
    """Return the names, attributes and texts in some code."""
    words = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(value=str(word)):
                words.add(word)
    return words


#: The spec of each module, which reloading renews, and its digest when it was imported. A run may import it later.
_as_imported: dict[str, tuple[ModuleSpec | None, str]] = {}


def edited_since_import(modules: dict[str, UserModule]) -> list[str]:
    """Return the modules that this process has imported, and whose code has changed since an earlier call."""
    edited = []
    for name, module in sorted(modules.items()):
        spec = getattr(sys.modules.get(name), "__spec__", None)
        earlier_spec, digest = _as_imported.get(name, (None, module.digest))
        if spec is None or (earlier_spec and earlier_spec is not spec):
            digest = module.digest
        _as_imported[name] = (spec, digest)
        if digest != module.digest:
            edited.append(name)
    return edited

"""A folder of the user's code, imported as a package of its own so that several versions can run at once."""

import ast
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType

from pydantic import ValidationError

from jr2_trio.wire.bodies import explain
from jr2_trio.wire.errors import LoadError

from .instance import CONFIG_FILE


class MissingDependency(LoadError):
    """The code needs a third-party package that this process lacks. Installing it cures that."""


class Package:
    """While open, it is the import system's finder for its own name. It never writes to its folder."""

    def __init__(self, root: Path, label: str) -> None:
        self.root = root
        names = (f"jr2_assembly_{label}" + (f"_{n}" if n else "") for n in count())
        self.name = next(name for name in names if name not in sys.modules)
        sys.modules[self.name] = module_from_spec(_folder_spec(self.name, root))
        sys.meta_path = [self, *sys.meta_path]  # a new list, since an import in another thread may be walking the old

    def load(self, path: str) -> ModuleType:
        """Import the file at this relative path. Raises `LoadError`, which gives the user's file and line."""
        try:
            return import_module(f"{self.name}.{path.removesuffix('.py').replace('/', '.')}")
        except (Exception, SystemExit) as error:
            raise self.explain(error, path) from None

    def explain(self, error: BaseException, path: str) -> LoadError:
        """What the user's code raised while `path` was loading, in the Instance's own terms."""
        if isinstance(error, LoadError):
            return type(error)(*map(self._shorten, error.problems))
        where = self._where(error) or path
        if isinstance(error, ModuleNotFoundError) and error.name == "jr2":
            # Advice to install that name would bring somebody else's code.
            return LoadError(f"{error}. The command is jr2, but the package is jr2_trio. ({where})")
        if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("jr2_trio."):
            return MissingDependency(
                f"{error}. Import from jr2_trio itself, since its inner modules move between releases. ({where})"
            )
        if isinstance(error, ModuleNotFoundError) and not (error.name or "").startswith(self.name):
            return MissingDependency(
                f"{error}. Install it where jr2 runs, and list it in the Instance's dependencies. ({where})"
            )
        return LoadError(self._shorten(f"{type(error).__name__}: {_message(error)} ({where})"))

    def imported(self) -> list[str]:
        """The relative path of each file that has been imported."""
        modules = (module for name, module in list(sys.modules.items()) if name.startswith(f"{self.name}."))
        files = (getattr(module, "__file__", None) for module in modules)
        return [str(Path(file).relative_to(self.root)) for file in files if file]

    def close(self) -> None:
        """Forget every module, so that the code goes once the last of its objects has."""
        if self not in sys.meta_path:
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        for name in list(sys.modules):
            if name.partition(".")[0] == self.name:
                del sys.modules[name]
        for file in list(linecache.cache):
            if file.startswith(f"{self.root}/"):
                del linecache.cache[file]

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, *parts = fullname.split(".")
        if top != self.name:
            return None
        place = self.root.joinpath(*parts)
        for file in (place / "__init__.py", place.with_name(f"{place.name}.py")):
            if file.is_file():
                return spec_from_file_location(fullname, file, loader=_Loader(fullname, file, self.root))
        if place.is_dir():
            return _folder_spec(fullname, place)
        # Left to them, the standard finders would cache this folder for the life of the process.
        raise ModuleNotFoundError(
            f"the Instance has no {'/'.join(parts)}.py, or its .gitignore or .jr2ignore leaves that out", name=fullname
        )

    def _where(self, error: BaseException) -> str | None:
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno or 1))
        own = [f"{file}:{line}" for file, line in places if file.startswith(f"{self.root}/")]
        return own[-1].removeprefix(f"{self.root}/") if own else None

    def _shorten(self, text: str) -> str:
        return text.replace(f"{self.root}/", "").replace(f"{self.name}.", "")


class _Loader(SourceFileLoader):
    """Compiles from source each time, so it writes no bytecode and trusts none."""

    def __init__(self, fullname: str, file: Path, root: Path) -> None:
        super().__init__(fullname, str(file))
        self._root = root

    def get_code(self, fullname: str) -> CodeType:
        module = ast.parse(self.get_data(self.path), self.path)
        if problems := list(_absolute_sibling_imports(module, Path(self.path), self._root)):
            raise LoadError(*problems)
        return compile(module, self.path, "exec", dont_inherit=True)


def _folder_spec(name: str, folder: Path) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return spec


def _message(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return error.msg
    if isinstance(error, ValidationError):  # its own text repeats the values, which may be secrets
        return f"{error.title}: {explain(error)}"
    return str(error)


def _absolute_sibling_imports(module: ast.Module, file: Path, root: Path) -> Iterator[str]:
    """An absolute import would find today's file, or none, and never the one that a run started with."""
    folders = [folder for folder in file.parents if folder.is_relative_to(root)]
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            imports = [(alias.name, alias) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            imports = [(node.module, node.names[0])]
        else:
            continue
        for name, alias in imports:
            top = name.partition(".")[0]
            level = next((n for n, folder in enumerate(folders, 1) if _holds(folder, top)), None)
            if level is not None and not _is_installed(top):
                yield (
                    f"{name} is one of the Instance's own modules, so it needs a relative import. "
                    f"Write: {_relative(node, alias, level, folders)} ({file}:{node.lineno})"
                )


def _relative(node: ast.Import | ast.ImportFrom, alias: ast.alias, level: int, folders: list[Path]) -> str:
    if isinstance(node, ast.ImportFrom):
        parts, names = (node.module or "").split("."), node.names
    else:
        *parts, last = alias.name.split(".")
        names = [ast.alias(last, alias.asname)]
    while parts and level > 1 and parts[0] == folders[level - 2].name:
        parts, level = parts[1:], level - 1
    return ast.unparse(ast.ImportFrom(".".join(parts) or None, names, level))


def _holds(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _is_installed(name: str) -> bool:
    """Whether the name means a library, as `import http` does even beside a `workflows/http.py`."""
    if name in sys.stdlib_module_names:
        return True
    spec = find_spec(name)
    if spec is None:
        return False
    # An Instance is on `sys.path` when Python was started in it; what is found there is no library.
    places = spec.submodule_search_locations or [spec.origin or ""]
    return not any((Path(place).parent / CONFIG_FILE).is_file() for place in places)

"""A Mininet `Topo` class in a Python file, chosen as `mn --custom FILE --topo NAME,ARGS` does."""

import ast
import contextlib
import importlib
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ..graph import Topology
from ..text import read_text
from ..units import InputError, listed, require_one_of
from .drafts import Edge, topology_of, with_unit

_MODULE = "custom_topology"  # the file's __name__, so that its main part does not run


def read_mininet_topo(path: Path, choice: str) -> Topology:
    """It runs the file. `choice` has a name, arguments, or both, with commas between them."""
    source, words = read_text(path), [word.strip() for word in choice.split(",") if word.strip()]
    base = importlib.import_module("mininet.topo").Topo
    with _running(path) as names:
        exec(compile(source, path, "exec"), names)
        makers = _makers(names, base)
        if words and words[0].replace("-", "_").isidentifier():
            require_one_of(makers, name := words.pop(0))
        else:
            name = _only(names, makers)
        pairs = [word.partition("=") for word in words]
        keywords = {key.strip(): _literal(text) for key, named, text in pairs if named}
        topo = makers[name](*(_literal(text) for text, named, _ in pairs if not named), **keywords)
    if not isinstance(topo, base):
        raise InputError(f"{name} gives no Topo, but {type(topo).__name__}")
    hosts, switches = (
        {node: str(node) for node in each} for each in (topo.hosts(), topo.switches())
    )
    return topology_of(hosts, switches, map(_edge, topo.links(sort=True, withInfo=True)))


def _edge(link: Edge) -> Edge:
    """Mininet hands a delay to `tc`, which takes a bare number for microseconds."""
    a, b, options = link
    if options.get("delay"):
        options = {**options, "delay": with_unit(options["delay"], "us")}
    return a, b, options


def _makers(names: dict[str, Any], base: type) -> dict[str, Any]:
    classes = {
        name: each
        for name, each in names.items()
        if isinstance(each, type) and issubclass(each, base) and each.__module__ == _MODULE
    }
    return classes | dict(names.get("topos", {}))


def _only(names: dict[str, Any], makers: dict[str, Any]) -> str:
    offered = list(names.get("topos") or makers)
    if not offered:
        raise InputError("it has neither a subclass of Mininet's Topo, nor a dict `topos`")
    if len(offered) > 1:
        raise InputError(f"it has several topologies; add a colon and one of {listed(offered)}")
    return str(offered[0])


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        return text.strip()


def _refuse_to_start(*_: object, **__: object) -> NoReturn:
    raise InputError("it starts Mininet itself; put that under `if __name__ == '__main__':`")


@contextlib.contextmanager
def _running(path: Path) -> Iterator[dict[str, Any]]:
    """Gives the file's global names.

    The file can import its neighbours, but cannot build a network on this machine's own.
    """
    # A dataclass looks for its module among those that are imported.
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    network = importlib.import_module("mininet.net").Mininet
    start, network.__init__ = network.__init__, _refuse_to_start
    sys.path.append(folder := str(path.parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield vars(module)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == str(path)]
        raise InputError(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from None
    finally:
        network.__init__ = start
        sys.path.remove(folder)
        del sys.modules[_MODULE]

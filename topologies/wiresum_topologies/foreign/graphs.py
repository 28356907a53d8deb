"""GraphML and GML, such as the Topology Zoo's."""

import re
import warnings
from pathlib import Path
from typing import Any

import networkx as nx

from ..graph import MAX_PORTS, MAX_SWITCHES, Topology
from ..text import read_text
from ..units import InputError, listed, require_between, within
from .drafts import Edge, naturally, remark, topology_of

_HOST_NAME = re.compile(r"(h|host|server)[-_ ]?\d+", re.IGNORECASE)

# networkx takes GML's 1e+09 for the number 1, and a key e with the value 9.
_BARE_EXPONENT = re.compile(r'"[^"]*"|#.*|(?<![\w.])(\d+)(?=[eE][-+]?\d)')


def read_graph(path: Path, hosts: int | None = None) -> Topology:
    """Unless the file marks or names some nodes as hosts, all are switches with `hosts` each."""
    graph = _parse(read_text(path), path.suffix.lower())
    graph.remove_edges_from(list(nx.selfloop_edges(graph, keys=True)))
    labels = {node: _label(node, about) for node, about in graph.nodes(data=True)}
    marked = [node for node, about in graph.nodes(data=True) if _is_host(about)]
    if marked and hosts:
        raise InputError("hosts: the file has hosts of its own")
    if not marked and not hosts:
        marked = [n for n in graph if graph.degree(n) == 1 and _HOST_NAME.fullmatch(labels[n])]
    if 0 < len(marked) < len(graph):
        own = {
            node: labels.pop(node) for node in sorted(marked, key=lambda n: naturally(labels[n]))
        }
        return topology_of(own, labels, graph.edges(data=True))

    # Many of the Zoo's maps show sites that no link reaches.
    joined = max(nx.connected_components(graph), key=len, default=())
    if apart := [labels.pop(node) for node in graph if node not in joined]:
        remark(f"{path}: left out, since no links join them to the rest: {listed(apart)}")
    with within("its nodes"):
        require_between(1, len(labels), MAX_SWITCHES)
    with within("hosts"):
        require_between(1, hosts or 1, MAX_PORTS)
    access: list[Edge] = [((node, n), node, {}) for node in labels for n in range(hosts or 1)]
    added = {host: f"h{number}" for number, (host, *_) in enumerate(access)}
    return topology_of(added, labels, [*access, *graph.edges(list(labels), data=True)])


def _parse(text: str, suffix: str) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about ports and untyped keys, which do not matter
            if suffix != ".gml":
                graph = nx.parse_graphml(text.lstrip())
            else:
                # The Zoo's files have parallel links without saying so, and repeat labels.
                text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
                text = _BARE_EXPONENT.sub(lambda found: found[0] + ".0" * bool(found[1]), text)
                graph = nx.parse_gml(text, label=None)
    except Exception as error:  # networkx lets many kinds through, from any depth of its parsers
        raise InputError(f"not valid {suffix[1:].upper()}: {error}") from None
    # Of a directed graph, the two directions between a pair of nodes make one link.
    return nx.MultiDiGraph(graph).to_undirected() if graph.is_directed() else nx.MultiGraph(graph)


def _label(node: object, about: dict[str, Any]) -> str:
    return str(about.get("label") or about.get("name") or node)


def _is_host(about: dict[str, Any]) -> bool:
    kinds = {str(about.get(key)).lower() for key in ("type", "kind", "role")}
    return bool(kinds & {"host", "server"})

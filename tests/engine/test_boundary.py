"""Protocol code can reach no socket, thread or clock, whatever headers it includes.

It would have to link a function for that. So each library may leave only harmless ones undefined.
"""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WITH_IO = {"transport", "device", "runtime", "python"}
FOLDERS = {path.name for path in (ROOT / "hostlib/engine").iterdir() if path.is_dir()}

HARMLESS = re.compile(
    r"""
    (__)?(mem(chr|cmp|cpy|move|set)|bcmp|str(cmp|len))(_chk)? | rintf?
    | operator\ (new|delete).* | std::nothrow
    # What the compiler calls: exceptions, statics, long division, and the choice of AVX2.
    | __cxa_\w+ | _Unwind_Resume | __gxx_personality_v0 | __dso_handle | _GLOBAL_OFFSET_TABLE_
    | __(div|mod|popcount|float|fix|aarch64_)\w+ | __cpu_\w+ | __libc_single_threaded
    # The standard library's containers, exceptions and strings.
    | ((vtable|typeinfo|VTT)\ for\ )?(__cxxabiv1::.*|std::(__cxx11::)?(
        _Rb_tree | __detail::_List_node | __throw_ | terminate | _Sp_make_shared
        | exception | bad_ | logic_error | runtime_error | invalid_argument | out_of_range
        | allocator | basic_string | basic_ostringstream | basic_streambuf | basic_ios
        | ios_base | locale | ostream&\ std::ostream::_M_insert<double>
    ).*)
    """,
    re.VERBOSE,
)


def symbols(folder, kind):
    library = ROOT / f"build/hostlib/engine/libengine_{folder}.a"
    command = ["nm", "--demangle", f"--{kind}-only", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    return set(re.findall(r"^[0-9a-f ]+ [A-Za-z] (.+)$", listing, re.MULTILINE))


@pytest.fixture(scope="module")
def foreign_calls():
    """What a folder links that is neither harmless nor part of the protocol code."""
    own = set().union(*(symbols(folder, "defined") for folder in FOLDERS - WITH_IO))
    return lambda folder: {
        name for name in symbols(folder, "undefined") - own if not HARMLESS.fullmatch(name)
    }


@pytest.mark.parametrize("folder", sorted(FOLDERS - WITH_IO))
def test_protocol_code_links_nothing_but_memory_and_arithmetic(foreign_calls, folder):
    assert foreign_calls(folder) == set()


def test_sockets_threads_and_clocks_are_noticed_where_they_are(foreign_calls):
    found = " ".join(foreign_calls("transport") | foreign_calls("runtime"))
    for name in "sendmsg", "epoll_wait", "thread::join", "pthread_mutex_lock", "steady_clock::now":
        assert name in found

"""Runs the command again as process 1 of new namespaces.

When that process ends, for whatever reason, the kernel ends every process and removes every
interface of the fabric. So there is nothing to clean up, and no way to forget to.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from wiresum_topologies.units import InputError

from .. import HOME_VARIABLE, LabError
from ..files import write_file
from . import registry
from .registry import Home

_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
_CAPABILITIES = "+net_admin,+net_raw,+sys_admin,+sys_chroot,+sys_ptrace"
_MS_BIND = 4096

# Takes a host's name and a shell command. `hostname` would refuse some names that a topology has.
_NAME_AND_RUN = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); "
    "os.execlp('sh', 'sh', '-c', ' '.join(sys.argv[2:]))"
)
NAMED = ["unshare", "--uts", sys.executable, "-I", "-S", "-c", _NAME_AND_RUN]

# The programs that a fabric needs, and the Debian package of each.
TOOLS = {
    "unshare": "util-linux",
    "setpriv": "util-linux",
    "mnexec": "mininet",
    "ifconfig": "net-tools",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
}


def require_runnable(program: str) -> None:
    if shutil.which(program, path=search_path()) is None:
        raise InputError(f"{program!r} is not a program on PATH, or is not executable")


def search_path() -> str:
    """PATH, with this environment's own programs first, and root's tools on it."""
    own = [str(Path(sys.executable).parent)] if sys.prefix != sys.base_prefix else []
    return os.pathsep.join([*own, os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


def missing_packages() -> list[str]:
    path = search_path()
    return sorted({package for tool, package in TOOLS.items() if not shutil.which(tool, path=path)})


def unprivileged_prefix() -> list[str] | None:
    """The command that makes the namespaces without sudo, if one does."""
    as_user = [*_UNSHARE, "--user", "--map-root-user"]
    for prefix in [_UNSHARE, as_user] if os.geteuid() == 0 else [as_user]:
        # AppArmor can allow the namespace and still deny every use of it.
        trial = [*prefix, "ip", "link", "set", "lo", "up"]
        environment = {**os.environ, "PATH": search_path()}
        if subprocess.run(trial, env=environment, capture_output=True, check=False).returncode == 0:
            return prefix
    return None


def enter(interactive: bool = False) -> Home:
    """Returns only inside the namespaces. Outside, it waits for them, and exits as they did."""
    if HOME_VARIABLE in os.environ:
        return _settle_in(Home(Path(os.environ.pop(HOME_VARIABLE))))
    if packages := missing_packages():
        raise LabError(
            "some system packages are missing; run\n"
            f"    sudo apt-get install --no-install-recommends {' '.join(packages)}"
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    if interactive:  # Ctrl-Z would stop only half of the fabric, and Ctrl-\ would end it
        signal.signal(signal.SIGTSTP, signal.SIG_IGN)
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
    inside = None
    try:
        with registry.new_home() as home:
            inside = _start(home)
            if interactive:
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is for the prompt's command
            status = inside.wait()
    finally:
        if inside is not None:
            inside.wait()  # it has seen the lock go
    sys.exit(status if status >= 0 else 128 - status)


def _start(home: Home) -> subprocess.Popen[bytes]:
    environment = {
        **os.environ,
        "PATH": search_path(),
        registry.ROOT_VARIABLE: str(home.path.parent),
        registry.NAME_VARIABLE: home.name,
    }
    prefix = unprivileged_prefix() or _with_sudo(home, environment)
    command = ["env", f"{HOME_VARIABLE}={home.path}", sys.executable, *sys.orig_argv[1:]]
    return subprocess.Popen([*prefix, *command], env=environment)


def _with_sudo(home: Home, environment: Mapping[str, str]) -> list[str]:
    """Root only makes the namespaces. In them run the user's processes, with capabilities."""
    if os.geteuid() == 0 or not shutil.which("sudo"):
        raise LabError(
            "this machine does not let you make network namespaces; allow user namespaces, "
            "install sudo, or start the container with --privileged"
        )
    print("wiresum: user namespaces are forbidden here, so using sudo", file=sys.stderr)
    write_file(home.path / "environment.json", json.dumps(environment))  # sudo would drop it
    user = [f"--reuid={os.getuid()}", f"--regid={os.getgid()}", "--init-groups"]
    powers = [f"--inh-caps={_CAPABILITIES}", f"--ambient-caps={_CAPABILITIES}"]
    startup = [
        f"{k}={v}" for k, v in environment.items() if k.startswith(("PYTHON", "LD_", "HOME"))
    ]
    return ["sudo", *_UNSHARE, "setpriv", *user, *powers, "env", *startup]


def _settle_in(home: Home) -> Home:
    if (saved := home.path / "environment.json").exists():
        os.environ.update(json.loads(saved.read_text()))
        saved.unlink()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_end_when_abandoned, args=(home,), daemon=True).start()
    _mount("sysfs", "/sys", "sysfs")  # BMv2 looks for its interfaces there
    return home


def _end_when_abandoned(home: Home) -> None:
    home.is_abandoned(wait=True)
    home.remove()
    # First as Ctrl-C would, which lets a progress bar restore the terminal.
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.5)
    os._exit(128 + signal.SIGINT)


def name_hosts(home: Home, addresses: Mapping[str, str]) -> None:
    """Makes the hosts' names resolve, and any other look-up fail at once: no server is in reach."""
    known = Path("/etc/hosts").read_text(errors="ignore") if Path("/etc/hosts").exists() else ""
    ours = "".join(f"{ip} {host}\n::ffff:{ip} {host}.v6\n" for host, ip in addresses.items())
    for name, text in (("hosts", ours + known), ("resolv.conf", "nameserver 127.0.0.1\n")):
        write_file(home.path / name, text)
        _mount(str(home.path / name), f"/etc/{name}", flags=_MS_BIND)


def _mount(source: str, target: str, kind: str = "", flags: int = 0) -> None:
    """Only these namespaces see it. A container may refuse, and most things work without it."""
    libc = ctypes.CDLL(None)
    libc.mount(source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), None)

"""The program that runs inside the sandbox. It is sent as text and imports nothing of promptlab.

It forks. The child runs the generated code and never sees the tests. The parent runs the tests,
calls the code through a pipe that carries only data, and alone can write the verdict. So the code
cannot pass by exiting, printing, reading the answers or returning something equal to everything.
"""

import builtins
import ctypes
import json
import os
import resource
import signal
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

OUTPUT_BYTES = 2**22
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, bytes)}
_SPECIAL = ("call", "iter", "next", "len", "getitem", "setitem", "contains", "str", "enter", "exit")
# For each processor: its audit number, then clone, clone3, and the calls that make processes or
# hold memory outside the address space (fork, vfork, unshare, memfd_create, memfd_secret, shmget,
# msgget, semget, io_uring_setup), or reach a network or the user's keys (socket, keyctl, add_key,
# request_key).
_SYSCALLS = {
    "x86_64": (0xC000003E, 56, 435, 57, 58, 272, 319, 447, 29, 68, 64, 425, 41, 250, 248, 249),
    "aarch64": (0xC00000B7, 220, 435, 97, 279, 447, 194, 186, 190, 425, 198, 219, 217, 218),
}


class Remote:
    """An object in the other process. It equals only other objects there."""

    def __init__(self, peer: "Peer", number: int) -> None:
        vars(self).update(_peer=peer, _number=number)

    def __getattr__(self, name: str) -> Any:
        return self._peer.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._peer.ask("setattr", self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Remote) and self._peer.ask("eq", self, other) is True

    def __bool__(self) -> bool:
        return self._peer.ask("bool", self) is True


def _forwarded(action: str) -> Callable[..., Any]:
    return lambda self, /, *args, **named: self._peer.ask(action, self, *args, **named)


for _action in _SPECIAL:
    setattr(Remote, f"__{_action}__", _forwarded(_action))


class Peer:
    """One end of the pipe. It does only `actions` for the other end, and `lost` if that dies."""

    def __init__(self, read: int, write: int, actions: Any, lost: Callable[[], NoReturn]) -> None:
        self.reader, self.writer = os.fdopen(read), os.fdopen(write, "w")
        self.actions, self.lost, self.asked = actions, lost, 0
        self.own: dict[int, Any] = {}
        self.remote: dict[int, Remote] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, Remote):
            return ["yours", value._number]
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, dict):
            return ["dict", [[self.pack(key), self.pack(item)] for key, item in value.items()]]
        for name, kind in _CONTAINERS.items():
            if isinstance(value, kind):
                return [name, [self.pack(item) for item in value]]
        if type(value).__name__ in ("complex", "Decimal", "Fraction", "date", "datetime"):
            return [type(value).__name__, str(value)]
        self.own[id(value)] = value
        return ["mine", id(value)]

    def unpack(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        kind, content = value
        if kind == "yours":
            return self.own[content]
        if kind == "mine":
            return self.remote.setdefault(content, Remote(self, content))
        if kind == "dict":
            return {self.unpack(key): self.unpack(item) for key, item in content}
        if kind in ("date", "datetime"):
            return getattr(__import__("datetime"), kind).fromisoformat(content)
        if kind in ("complex", "Decimal", "Fraction"):
            home = {"complex": "builtins", "Decimal": "decimal", "Fraction": "fractions"}[kind]
            return getattr(__import__(home), kind)(content)
        return _CONTAINERS[kind](map(self.unpack, content))

    def send(self, *message: Any) -> None:
        line = json.dumps(self.pack(message))
        try:
            print(line, file=self.writer, flush=True)
        except OSError:
            self.lost()

    def wait(self) -> Any:
        """Serve the other end's requests until it answers ours."""
        while True:
            try:
                action, first, second = self.unpack(json.loads(self.reader.readline()))
            except Exception:
                self.lost()
            if action in ("returned", "raised"):
                return action, first, second
            try:
                self.send("returned", self.actions[action](*first, **second), first)
            except Exception as error:
                kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
                self.send("raised", kind.__name__, str(error))

    def ask(self, action: str, /, *args: Any, **named: Any) -> Any:
        self.asked += 1
        self.send(action, args, named)
        outcome, value, after = self.wait()
        if outcome == "raised":
            kind: Any = getattr(builtins, value, None)
            usual = isinstance(kind, type) and issubclass(kind, Exception)
            raise kind.__new__(kind, after) if usual else RuntimeError(after)
        for mine, changed in zip(args, after, strict=True):  # the call may work in place
            if isinstance(mine, list | dict | set) and mine != changed:
                mine.clear()
                (mine.extend if isinstance(mine, list) else mine.update)(changed)
        return value


def _control(*arguments: int) -> None:
    padded = map(ctypes.c_ulong, [*arguments, 0, 0, 0][:5])
    if ctypes.CDLL(None, use_errno=True).prctl(*padded):
        raise OSError(ctypes.get_errno(), "prctl failed")


def _forbid_processes(threads: bool) -> None:
    """Install a seccomp filter. Unlike a limit on processes, it binds root too."""
    machine, clone, clone3, *denied = _SYSCALLS[os.uname().machine]
    load, equal, at_least, has_bits, give = 0x20, 0x15, 0x35, 0x45, 0x06
    allow, deny, absent = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x50001), (give, 0, 0, 0x50026)
    steps = [(load, 0, 0, 4), (equal, 1, 0, machine), deny, (load, 0, 0, 0)]
    steps += [(at_least, 0, 1, 0x40000000), deny, (equal, 0, 1, clone3), absent]
    for number in denied:
        steps += [(equal, 0, 1, number), deny]
    permitted = 0x10000 * threads  # CLONE_THREAD
    steps += [(equal, 0, 3, clone), (load, 0, 0, 16), (has_bits, 1, 0, permitted), deny, allow]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _control(38, 1)  # PR_SET_NO_NEW_PRIVS
    _control(22, 2, ctypes.addressof(program))  # PR_SET_SECCOMP


def _serve(read: int, write: int, threads: bool) -> NoReturn:
    import operator

    def load(programs: list[str], names: list[str]) -> dict[str, Any]:
        space = vars(sys.modules.setdefault("solution", type(sys)("solution")))
        for program in programs:
            exec(program, space)
        return {n: space[n] for n in names if n in space and not isinstance(space[n], type(sys))}

    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(ctypes.CDLL(None).memfd_create(b"output", 0), 1)  # conda's `os` lacks it
        os.dup2(1, 2)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        _forbid_processes(threads)
        methods = {name: _method(f"__{name}__") for name in ("enter", "exit")}
        actions = vars(operator) | vars(builtins) | methods | {"load": load, "call": _call}
        peer = Peer(read, write, actions, lambda: os._exit(0))
        peer.send("returned", None, None)
        peer.wait()
    finally:
        os._exit(0)


def _method(name: str) -> Callable[..., Any]:
    return lambda target, *args: getattr(target, name)(*args)


def _call(function: Any, /, *args: Any, **named: Any) -> Any:
    return function(*args, **named)


def _test(job: dict[str, Any], peer: Peer) -> bool:
    """Run the tests, and say whether they used the code."""
    entry, space = job["entry_point"], {"__name__": "tests"}
    exec(job["stub"], space)  # the tests use the case's own helpers, not the code's
    names = [n for n in job["names"] if n not in space and not hasattr(builtins, n)] + [entry]
    space.pop(entry, None)
    given = peer.ask("load", job["programs"], names)
    space |= {name: given[name] for name in names if name in given}
    if entry and entry not in space:
        raise NameError(f"the code does not define {entry}")
    vars(sys.modules.setdefault("solution", type(sys)("solution"))).update(space)
    tests = compile(job["tests"], "tests", "exec")
    exec(tests, space)
    own: dict[str, Any] = {n: v for n, v in space.items() if not isinstance(v, Remote)}
    if entry and "check" in own:
        own["check"](space[entry])
    for name, value in own.items():
        if not isinstance(value, type):
            if name.startswith("test") and callable(value):
                value()
        elif (unittest := sys.modules.get("unittest")) and issubclass(value, unittest.TestCase):
            unittest.defaultTestLoader.loadTestsFromTestCase(value).debug()
        elif name.startswith("Test"):
            for method in filter(lambda method: method.startswith("test"), dir(value)):
                getattr(value(), method)()
    return peer.asked > 1 or any(name in own and name in given for name in tests.co_names)


def main(seconds: float, memory: int, threads: bool) -> None:
    """Print `ready` once the limits are in force, then the verdict as JSON."""

    def finish(failure: str | None, reason: str = "") -> NoReturn:
        os.write(verdicts, json.dumps([failure, reason[:300]]).encode())
        with suppress(OSError):
            os.kill(child, signal.SIGKILL)
        os._exit(0)

    def lost() -> NoReturn:
        if os.waitpid(child, 0)[1] & 0x7F == signal.SIGXFSZ:
            finish("output_limit", f"It wrote over {OUTPUT_BYTES:,} bytes.")
        finish("runtime_error", "The code exited before the tests ended.")

    limits = {"AS": memory, "FSIZE": OUTPUT_BYTES, "NOFILE": 64, "CORE": 0}
    for name, most in limits.items():
        resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    sys.set_int_max_str_digits(0)
    _control(4, 0)  # PR_SET_DUMPABLE: the child may not trace this process or read its memory
    down, up = os.pipe(), os.pipe()
    child = os.fork()
    for end in (down[0], up[1]) if child else (down[1], up[0]):
        os.close(end)
    if not child:
        _serve(down[0], up[1], threads)
    verdicts = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    peer = Peer(up[0], down[1], {"call": _call, "iter": iter, "next": next}, lost)
    peer.wait()
    job = json.load(sys.stdin)
    os.write(verdicts, b"ready\n")
    os.dup2(1, 2)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, lambda *_: finish("timeout", f"It ran over {seconds:g} s."))
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        if _test(job, peer):
            finish(None)
        finish("bad_tests", "never use the code. If they define check(), name an entry_point")
    except BaseException as error:
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, ModuleNotFoundError) and frames[-1].filename == "tests":
            finish("bad_tests", f"import {error.name}, which the sandbox does not have")
        lines = [frame.lineno or 1 for frame in frames if frame.filename == "tests"]
        where = job["tests"].split("\n")[lines[-1] - 1].strip() if lines else "loading the code"
        kinds: dict[type, str] = {AssertionError: "failed_test", MemoryError: "memory_limit"}
        failure = "syntax_error" if isinstance(error, SyntaxError) else kinds.get(type(error))
        detail = f"{type(error).__name__}: {error.args[0] if error.args else ''}".rstrip(": ")
        finish(failure or "runtime_error", f"{detail:.150}, at {where}")


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True")

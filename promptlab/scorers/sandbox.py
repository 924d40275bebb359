"""Generated Python, run against a case's tests in a sandbox."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent
from typing import Any

from promptlab.display.progress import progress
from promptlab.errors import PromptlabError
from promptlab.scorers.base import Answer, Ask, Score
from promptlab.scorers.builtin import Builtin, code_blocks, texts, wanted
from promptlab.validation import check_number
from promptlab.values.cases import Case
from promptlab.values.variant import Variant

_GRACE_SECONDS = 30  # for a container to start; the time limit itself is kept inside
_REMEDY = (
    "Generated code runs only in a sandbox. On Linux, install bubblewrap 0.8 or later (apt install "
    "bubblewrap) and allow it user namespaces. Or name a container command that ends in a Python: "
    'python_tests(sandbox="docker run --rm -i --network=none python:3.14-slim python").'
)


def bubblewrap(python: Path) -> list[str]:
    """The command for a Python that sees only itself, system libraries and a small empty /tmp."""
    if not (program := shutil.which("bwrap")):
        raise PromptlabError(f"bwrap was not found. {_REMEDY}")
    python = python.resolve()
    own = f"{python.parents[1]}/lib"
    shown = ["/usr/lib", "/usr/lib64", "/lib", "/lib64", own, f"{own}64", str(python)]
    return [
        program, "--unshare-all", "--unshare-user", "--uid", "65534", "--gid", "65534",
        "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1",
        "--hostname", "sandbox", "--clearenv", "--setenv", "MALLOC_ARENA_MAX", "1",
        "--setenv", "PYTHONHASHSEED", "0", "--setenv", "LD_LIBRARY_PATH", own,
        "--size", str(2**25), "--tmpfs", "/tmp", "--chdir", "/tmp",
        *(part for path in shown for part in ("--ro-bind-try", path, path)),
        "--dev", "/dev", "--remount-ro", "/dev", "--remount-ro", "/", str(python), "-S",
    ]  # fmt: skip


class PythonTests(Builtin):
    """Whether the reply's code passes its case's `tests`, or the tests in `expected`.

    Tests are assertions, `test…` functions or `unittest` cases. As in HumanEval, a case may name an
    `entry_point` for their `check` function, and have a `prompt` that the code continues.

    Attributes:
        timeout: Seconds for the code and all its tests.
        memory_mb: The most memory that the code may map.
        threads: Let the code start threads. Their number is not limited.
        sandbox: A command that starts Python 3.11 or later in a container, in place of bubblewrap.
    """

    name: str = "python_tests"
    timeout: float = 5
    memory_mb: int = 512
    threads: bool = False
    sandbox: str | Sequence[str] | None = None

    def target(self, case: Case) -> str:
        fallback = None if isinstance(case.expected, Mapping) else case.expected
        tests = "\n".join(texts(wanted(case, "tests", "test", "test_list") or fallback))
        try:
            if tests.strip() and compile(tests, "tests", "exec").co_names:
                return tests
            fault = "there are none"
        except (SyntaxError, ValueError) as error:
            fault = str(error)
        raise PromptlabError(f"Case {case.id!r} needs Python tests in a `tests` column: {fault}.")

    def check(self, cases: Sequence[Case], variants: Sequence[Variant]) -> None:
        super().check(cases, variants)
        check_number(f"timeout of {self.name}", self.timeout, 0.001)
        check_number(f"memory_mb of {self.name}", self.memory_mb, 64)
        self.score(Answer("one = 1", Case("trial", {}, "assert one")))

    def score_all(self, answers: Sequence[Answer], ask: Ask) -> list[Score | Exception]:
        def one(answer: Answer) -> Score | Exception:
            return Builtin.score_all(self, [answer], ask)[0]

        with ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return list(progress(pool.map(one, answers), self.name, len(answers)))

    def score(self, answer: Answer) -> Score:
        tests, entry = self.target(answer.case), str(wanted(answer.case, "entry_point") or "")
        defines = re.compile(rf"^(?:def|class) {re.escape(entry)}\b", re.M).search
        prompt = str(wanted(answer.case, "prompt") or "")
        stub = _completed(prompt) if entry and defines(prompt) else ""
        blocks = code_blocks(answer.text, "python", "py", "python3")
        # Replies often end with a block that only shows how to call the code.
        defining = [b for b in blocks if (defines(b) if entry else re.search(r"def |class ", b))]
        code = (defining or blocks)[-1]
        programs = [f"{prompt}\n{code}"] if stub and not defines(code) else [stub, dedent(code)]
        names = sorted(set(re.findall(r"[^\W\d]\w*", tests)))
        job = {"programs": programs, "stub": stub, "tests": tests, "entry_point": entry}
        failure, reason = self._run(job | {"names": names})
        if failure == "bad_tests":
            raise PromptlabError(f"The tests of case {answer.case.id!r} {reason}.")
        return self.verdict(failure, reason)

    def _run(self, job: dict[str, Any]) -> tuple[str | None, str]:
        named = shlex.split(self.sandbox) if isinstance(self.sandbox, str) else self.sandbox
        command = named or bubblewrap(Path(getattr(sys, "_base_executable", sys.executable)))
        harness = Path(__file__).with_name("harness.py").read_text(encoding="utf-8")
        limits = [str(self.timeout), str(int(self.memory_mb * 2**20)), str(bool(self.threads))]
        try:
            done = subprocess.run(
                [*command, "-P", "-c", harness, *limits], input=json.dumps(job).encode(),
                capture_output=True, timeout=self.timeout + _GRACE_SECONDS,
            )  # fmt: skip
        except subprocess.TimeoutExpired as error:
            if not error.stdout:
                raise PromptlabError(f"The sandbox did not start in time. {_REMEDY}") from None
            return "timeout", f"It ran over {self.timeout:g} s."
        except OSError as error:
            raise PromptlabError(
                f"Cannot start {command[0]}: {error.strerror}. {_REMEDY}"
            ) from None
        if not done.stdout.startswith(b"ready\n"):
            said = done.stderr.decode(errors="replace").strip()[-300:] or "it cannot set its limits"
            raise PromptlabError(f"The sandbox did not start ({said}). {_REMEDY}")
        verdict = done.stdout.removeprefix(b"ready\n")
        return tuple(json.loads(verdict)) if verdict else ("runtime_error", "The tests crashed.")


def _completed(prompt: str) -> str:
    """A prompt that ends in a function's opening, as a whole program; empty if it is prose."""
    program = prompt + "\n    pass" if prompt.rstrip().endswith(":") else prompt
    try:
        compile(program, "prompt", "exec")
    except SyntaxError, ValueError:
        return ""
    return program


python_tests = PythonTests()

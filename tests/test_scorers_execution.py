import json
import os
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from promptlab import Case, PromptlabError
from promptlab.scorers import Answer, python_tests, sql_match
from promptlab.scorers.sandbox import bubblewrap

ADD = Case("add", {"tests": "assert add(2, 3) == 5\nassert add(0, 1) == 1"})
RIGHT = "def add(a, b):\n    return a + b\n"


def scores(scorer, pairs):
    return scorer.score_all([Answer(text, case) for text, case in pairs], None)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def sandboxed():
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    return python_tests


@pytest.fixture(params=["this user", "an ordinary user"])
def either(request, sandboxed):
    if request.param == "this user":
        return sandboxed
    python = Path("/usr/bin/python3")
    if os.geteuid() or not shutil.which("setpriv") or not python.exists():
        pytest.skip("changing user needs root, setpriv and the system's python3")
    drop = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    return sandboxed(sandbox=[*drop, *bubblewrap(python)])


def test_humaneval_solutions_pass_and_broken_copies_fail(data, sandboxed):
    tasks = lines(data / "humaneval/HumanEval.jsonl")
    cases = [Case(task["task_id"], task) for task in tasks]
    right = scores(sandboxed, [(case.inputs["canonical_solution"], case) for case in cases])
    assert len(right) == 164
    assert [(c.id, s) for c, s in zip(cases, right, strict=True) if s.value is not True] == []
    broken = [
        f"{task['prompt']}{task['canonical_solution']}\n{task['entry_point']} = "
        f"(lambda f: lambda *a: [f(*a), 0])({task['entry_point']})"
        for task in tasks
    ]
    assert {score.value for score in scores(sandboxed, zip(broken, cases, strict=True))} == {False}


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        (RIGHT, None),
        (RIGHT + "import threading\nthreading.Thread(target=print).start()", "runtime_error"),
        (RIGHT + "open('notes', 'w').write('x')", None),
        ("def add(a, b): return a - b", "failed_test"),
        ("def add(a, b) return", "syntax_error"),
        ("", "runtime_error"),
        (RIGHT + "hog = bytearray(2**30)", "memory_limit"),
        (RIGHT + "while True: print('x' * 10000)", "output_limit"),
        (RIGHT + "for n in range(20): open(str(n), 'w').write('x' * 2**21)", "runtime_error"),
        (RIGHT + "open('/dev/shm/x', 'w')", "runtime_error"),
        (RIGHT + "import os\nos.fork()", "runtime_error"),
        (
            RIGHT + "import ctypes, os\nos.close(ctypes.CDLL(None).memfd_create(b'x', 0))",
            "runtime_error",
        ),
        ("import sys\nsys.exit(0)", "runtime_error"),
        ("import os\ndef add(a, b): os._exit(0)", "runtime_error"),
        ("import os\nprint('ready\\n[null, \"\"]', flush=True)\nos._exit(0)", "runtime_error"),
        ("class Any:\n  def __eq__(s, o): return True\nadd = lambda a, b: Any()", "failed_test"),
    ],
)
def test_limits_hold_and_a_pass_cannot_be_forged(either, code, failure):
    (score,) = scores(either, [(code, ADD)])
    assert (score.value, score.failure) == (failure is None, failure), score


def test_threads_can_be_allowed_without_processes(either):
    starts = ["import threading\nthreading.Thread(target=print).start()", "import os\nos.fork()"]
    found = scores(either(threads=True), [(RIGHT + code, ADD) for code in starts])
    assert [score.value for score in found] == [True, False]


def test_endless_code_times_out(either):
    endless = [RIGHT + "while True: pass", RIGHT + "import time\ntime.sleep(99)"]
    found = scores(either(timeout=0.3), [(code, ADD) for code in endless])
    assert [score.failure for score in found] == ["timeout", "timeout"]


def test_files_environment_and_network_are_out_of_sight(either, tmp_path, monkeypatch):
    (secret := tmp_path / "secret.txt").write_text("5")
    monkeypatch.setenv("A_SETTING", "5")
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            f"open({str(secret)!r}).read()": "FileNotFoundError",
            "import os; os.environ['A_SETTING']": "KeyError",
            f"import socket; socket.create_connection({server.getsockname()})": "PermissionError",
        }
        for code, error in attempts.items():
            (score,) = scores(either, [(RIGHT + code, ADD)])
            assert score.value is False
            assert score.reason.startswith(error)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


STACK = """Here it is:
```python
from fractions import Fraction
class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item)
    def pop(self): return self.items.pop()
    def __len__(self): return len(self.items)
def order(items, key=None): items.sort(key=key)
def halves(): yield from (Fraction(1, 2), {1: (b"x", {2})})
def abs(x): return 0
```
Use it so:
```python
print(Stack())
```"""


@pytest.mark.parametrize(
    ("tests", "passes"),
    [
        ("s = Stack(); s.push(1); assert len(s) == 1 and s.pop() == 1 and not s", True),
        ("try: Stack().pop()\nexcept IndexError: pass\nelse: assert False", True),
        ("a = [1, 3, 2]; order(a, key=lambda x: -x); assert a == [3, 2, 1]", True),
        ("assert list(halves()) == [0.5, {1: (b'x', {2})}]", True),
        ("assert abs(len(Stack()) - 5) < 1", False),
        ("def test_it(): assert len(Stack()) == 1", False),
        ("class TestIt:\n def test(self): assert Stack()", False),
        ("from solution import Stack\nassert not Stack()", True),
        ("def test_it(): assert len(Stack()) == 0", True),
        (
            "import unittest\nclass T(unittest.TestCase):\n def test(s): s.assertTrue(Stack())",
            False,
        ),
        (
            "import unittest\nclass T(unittest.TestCase):\n def test(s): s.assertFalse(Stack())\n"
            "if __name__ == '__main__': unittest.main()",
            True,
        ),
    ],
)
def test_kinds_of_test(sandboxed, tests, passes):
    assert sandboxed(STACK, Case("1", {}, tests)) is passes


def test_tests_that_never_run_are_an_error_and_not_a_pass(sandboxed):
    with pytest.raises(PromptlabError, match="never use the code"):
        sandboxed(RIGHT, Case("1", {"test": "def check(f): assert f(1, 1) == 2"}))
    with pytest.raises(PromptlabError, match="import pytest"):
        sandboxed(RIGHT, Case("1", {"test": "import pytest\nassert add(1, 1)"}))
    with pytest.raises(PromptlabError, match="needs Python tests"):
        sandboxed.check([Case("1", {"question": "?"})], [])


def test_no_sandbox_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PromptlabError, match="install bubblewrap"):
        python_tests.check([ADD], [])
    with pytest.raises(PromptlabError, match="did not start"):
        python_tests(sandbox=[sys.executable, "-c", "raise SystemExit(1)"]).check([ADD], [])


def test_gold_queries_pass_and_broken_copies_fail(data):
    rows = lines(data / "text_to_sql/questions.jsonl")
    scorer = sql_match(database=data / "text_to_sql")
    pairs = [(query, Case(row["id"], row)) for row in rows for query in row["gold_sql"]]
    assert len(rows) == 75
    assert {score.value for score in scores(scorer, pairs)} == {True}
    doubled = [
        (f"SELECT * FROM ({query.rstrip('; ')}) UNION ALL SELECT * FROM ({query.rstrip('; ')})", c)
        for query, c in pairs
    ]
    assert {score.failure for score in scores(scorer, doubled)} == {"wrong_rows"}


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as database:
        database.executescript(
            "CREATE TABLE t (name, n); INSERT INTO t VALUES ('a', 4), ('b', 4), ('c', 9)"
        )
    return tmp_path / "shop #1.db"


FOREVER = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) "


@pytest.mark.parametrize(
    ("gold", "query", "failure"),
    [
        ("SELECT n FROM t", "SELECT DISTINCT n FROM t", "wrong_rows"),
        ("SELECT n FROM t ORDER BY n", "SELECT n FROM t ORDER BY n DESC", "wrong_order"),
        ("SELECT n FROM t", "```sql\nSELECT n * 1.0 FROM t ORDER BY n DESC;\n```", None),
        ("SELECT * FROM t ORDER BY n; -- up", "SELECT * FROM t ORDER BY n, name DESC", None),
        ("SELECT * FROM t ORDER BY n LIMIT 3", "SELECT * FROM t ORDER BY name DESC", "wrong_order"),
        ("SELECT n FROM (SELECT n FROM t ORDER BY n)", "SELECT n FROM t ORDER BY -n", None),
        ("SELECT n FROM t WHERE name != 'order by'", "SELECT n FROM t ORDER BY -n", None),
        ("SELECT 0.3", "SELECT 0.1 + 0.2", None),
        ("SELECT 1", "SELECT 0.7 + 0.1 + 0.1 + 0.1", None),
        ("SELECT 1", "SELECT '1'", "wrong_rows"),
        ("SELECT 1", "SELECT value FROM json_each('[1]')", None),
        ("SELECT n FROM t WHERE 0", "", "sql_error"),
        ("SELECT n FROM t WHERE 0", "DELETE FROM t", "forbidden_sql"),
        ("SELECT 1", "ATTACH 'new.db' AS new", "forbidden_sql"),
        ("SELECT 1", "VACUUM INTO 'new.db'", "forbidden_sql"),
        ("SELECT 1", "SELECT 1; DROP TABLE t", "sql_error"),
        ("SELECT 1", "SELECT zeroblob(900000000)", "sql_error"),
        ("SELECT 1", FOREVER + "SELECT count(*) FROM r", "timeout"),
        ("SELECT 1", FOREVER + "SELECT n FROM r", "wrong_rows"),
    ],
)
def test_result_sets(shop, gold, query, failure):
    before = shop.read_bytes()
    (score,) = scores(sql_match(database=shop, timeout=0.5), [(query, Case("1", {}, gold))])
    assert (score.value, score.failure) == (failure is None, failure), score
    assert shop.read_bytes() == before
    assert not Path("new.db").exists()


def test_a_broken_gold_query_or_missing_database_is_refused_beforehand(shop):
    with pytest.raises(PromptlabError, match=r"case 'q1'.*no such table"):
        sql_match(database=shop).check([Case("q1", {}, "SELECT * FROM nowhere")], [])
    with pytest.raises(PromptlabError, match="no database at"):
        sql_match(database="absent.db").check([Case("q1", {}, "SELECT 1")], [])

import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from release_labs import make_lab, shell, write

import promptlab as lab
from promptlab.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    def run(line, code=0):
        monkeypatch.setattr(sys, "argv", ["promptlab", *line.split()])
        monkeypatch.setattr(sys, "path", sys.path[:])
        with pytest.raises(SystemExit) as caught:
            main()
        said = "".join(capsys.readouterr())
        assert caught.value.code == code, said
        return said

    return run


def test_init_makes_a_lab_and_overwrites_nothing(command):
    command("init")
    assert list(Path("notebooks").glob("*.ipynb"))
    write("prompts/handbook-qa/README.md", "mine")
    assert "Added 0" in command("init")
    assert Path("prompts/handbook-qa/README.md").read_text() == "mine"
    assert re.search(r"handbook-qa +1\.0\.0 +production", command("list"))


def test_a_new_prompt_is_valid_and_can_be_frozen(command):
    command("new 질문 --model local:google/flan-t5-small")
    assert "exists already" in command("new 질문", 2)
    command("check --strict")
    assert "1.0.0, draft" in command("export 질문")


def test_the_whole_job_from_the_shell(command, server):
    lab.export(make_lab(server).replace(prompt="good {q}"))
    assert "+good {q}" in command("diff qa qa@1.1.0")
    assert "no verdict" in command("promote qa@1.1.0", 2)
    run_id = command("run qa qa@1.1.0").split()[-1]
    assert "+0.500" in command(f"compare {run_id} --save out.csv")
    assert "1.1.0, review" in command(f"export {run_id}")
    command("promote qa@1.1.0 --reason better")
    assert "+0.500 against 1.0.0" in command("show qa")
    assert "commit" in command("rollback qa")
    assert "better" in command("show qa --history")


def test_a_mistake_is_one_line_with_no_traceback():
    make_lab()
    done = shell("show", "qaa")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Did you mean 'qa'" in done.stderr


@pytest.mark.servers
def test_ui_serves_the_labs_store_on_loopback(root):
    make_lab()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "--port" in shell("ui", "--port", port).stderr
    address = f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/get?name=qa"
    with subprocess.Popen([sys.executable, "-m", "promptlab", "ui", "--port", port]) as ui:
        try:
            said = b""
            for _ in range(240):
                time.sleep(0.5)
                with suppress(OSError):
                    said = urllib.request.urlopen(address).read()
                    break
        finally:
            ui.terminate()
    assert b'"production"' in said
    assert {path.name for path in root.iterdir()} == {"prompts", ".promptlab"}

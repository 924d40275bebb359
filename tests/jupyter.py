"""A real JupyterLab on loopback, driven through Chromium.

with jupyterlab(folder) as jupyter:
    page = jupyter.run(["import promptlab as lab", "lab.read_cases(...)"])
    page.screenshot(path=folder / "cases.png")
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import pytest

PATIENCE = 120  # seconds, for a busy machine


@dataclass
class JupyterLab:
    folder: Path
    url: str
    token: str
    browser: Any

    def run(self, cells, name=None):
        """Write a notebook of code cells, open it and run it to the end."""
        name = name or f"{secrets.token_hex(4)}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        code = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(
            nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel}),
            self.folder / name,
        )
        return self.run_all(self.open(name))

    def open(self, name, height=1000):
        """A Playwright page that shows one notebook of the folder, with its kernel ready."""
        page = self.browser.new_page(viewport={"width": 1280, "height": height})
        page.set_default_timeout(PATIENCE * 1000)
        workspace = secrets.token_hex(4)
        page.goto(f"{self.url}lab/workspaces/{workspace}/tree/{name}?token={self.token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
        )
        page.evaluate("jupyterapp.shell.collapseLeft()")
        return page

    def run_all(self, page):
        """Run every cell, and fail if one raises."""
        page.evaluate("async () => { await jupyterapp.commands.execute('notebook:run-all-cells') }")
        cells = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        errors = [f"{o['ename']}: {o['evalue']}" for o in outputs if o["output_type"] == "error"]
        assert not errors
        return page

    def theme(self, page, name):
        """Switch to the "Light" or "Dark" theme."""
        theme = f"JupyterLab {name}"
        page.evaluate(
            "theme => jupyterapp.commands.execute('apputils:change-theme', {theme})", theme
        )
        page.wait_for_selector(f"body[data-jp-theme-name='{theme}']", state="attached")
        page.wait_for_selector("#jupyterlab-splash", state="detached")


@contextmanager
def jupyterlab(folder):
    """Serve `folder` with settings of its own. Kernels inherit this process's environment."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs Chromium: apt-get install chromium")
    playwright = pytest.importorskip("playwright.sync_api")
    home, token = Path(folder) / ".jupyter", secrets.token_hex(16)
    home.mkdir(exist_ok=True)
    own = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(home / name.lower()) for name in own}
    settings = home / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root",
        "--expose-app-in-browser",
        "--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={folder}", "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]  # fmt: skip
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(
            command, env=environment | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
        )
    try:
        url = _address(server, home)
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=chromium)
            yield JupyterLab(Path(folder), url, token, browser)
    finally:
        server.terminate()  # which shuts its kernels down
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(server, home):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        try:
            info = home / "jupyter_runtime_dir" / f"jpserver-{server.pid}.json"
            return json.loads(info.read_text())["url"]
        except FileNotFoundError, ValueError:
            time.sleep(0.1)
    pytest.fail(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")

"""What a person sees and does in real JupyterLab."""

import asyncio
import re

from jupyter import jupyterlab
from loopback import last_text, message

RUN = """
import promptlab as lab
cases = [{"q": f"question {n}", "expected": f"question {n}"} for n in range(10)]
variant = lab.Variant("{q}", "claude-haiku-5-5")
def run():
    return lab.run(variant, cases, [lab.scorers.exact_match], concurrency=1, log=False)
"""

MARKUP = (
    "<script>window.hit=1</script><img src=x onerror='window.hit=1'><b>bold</b> "
    "**star** [link](x) $x^2$ $$y$$ \\(z\\) \\begin{equation}w\\end{equation} 한글"
)
SHOW = f"""
import promptlab as lab
text = {MARKUP!r}
cases = lab.read_cases([{{"q": text + str(n), "expected": text + "0"}} for n in range(8)])
old = lab.Variant("{{q}}", lambda messages: messages[-1]["content"])
variants = [old, old.replace(prompt="{{q}}!", name=text)]
results = lab.run(variants, cases, [lab.scorers.exact_match], log=False)
"""


def test_an_interrupted_run_keeps_its_replies_and_resumes(root, server):
    from_the_toolbar = "[data-command='notebook:interrupt-kernel']"

    async def stall_on_the_eighth(body):
        await asyncio.sleep(600 if len(server.requests) == 8 else 0.2)
        return message(body, last_text(body), usage={"input_tokens": 10, "output_tokens": 1000})

    server.reply = stall_on_the_eighth
    with jupyterlab(root) as jupyter:
        page = jupyter.run([RUN])
        page.evaluate(
            """() => {
                const notebook = jupyterapp.shell.currentWidget;
                notebook.model.sharedModel.addCell({cell_type: "code", source: "run()"});
                jupyterapp.commands.execute("notebook:run-all-cells");
            }"""
        )
        output = page.locator(".jp-OutputArea").last
        bar = re.compile(r"7/10\s\[\d\d:\d\d<\d\d:\d\d.*\$0\.\d*[1-9]\d*\sspent")
        output.get_by_text(bar).wait_for()
        page.locator(from_the_toolbar).click()
        output.get_by_text("KeyboardInterrupt").first.wait_for()

        jupyter.run_all(page)
        assert "10 rows, 7 from the cache" in output.inner_text()
    asked = [last_text(body) for body in server.requests]
    assert (len(asked), len(set(asked))) == (11, 10)  # only the call in flight was made twice


def test_markup_in_outputs_and_names_stays_text(root):
    views = ["cases", "results", "results.side_by_side()", "results.failures()"]
    views += ["lab.compare(results)", "lab.decide(results)", "results.confusion()"]
    control = "from IPython.display import HTML\nHTML('$x^2$')"
    with jupyterlab(root) as jupyter:
        page = jupyter.run([SHOW, *views, control])
        page.set_viewport_size({"width": 1280, "height": 6000})
        outputs = page.locator(".jp-OutputArea-output")
        outputs.nth(len(views)).locator("mjx-container").wait_for()  # so MathJax has had its turn
        for position, view in enumerate(views):
            output = outputs.nth(position)
            assert MARKUP in output.inner_text(), view
            assert not output.locator("script, img, b, strong, a, mjx-container").count(), view
        assert page.evaluate("window.hit") is None

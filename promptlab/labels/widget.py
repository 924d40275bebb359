"""The labelling widget. The browser is sent one item at a time, and no variant's name."""

from pathlib import Path
from typing import Any

from promptlab.display import inert
from promptlab.errors import PromptlabError
from promptlab.extras import require
from promptlab.labels.sample import Labels
from promptlab.labels.store import Label, read_labels

_anywidget, _traitlets = require("anywidget", "notebook"), require("traitlets", "notebook")


class Labeller(_anywidget.AnyWidget):  # type: ignore[misc, name-defined]
    """Shows `page`, and answers each click with the next page once the click is on disk."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")
    page = _traitlets.Dict().tag(sync=True)

    def __init__(self, labels: Labels) -> None:
        super().__init__()
        self._labels, self._items, self._at = labels, list(labels.items(labels.n)), 0
        self._show(advance=True)
        self.on_msg(lambda _widget, message, _buffers: self._receive(message))

    def _receive(self, message: dict[str, Any]) -> None:
        # The message names the item that was on screen, so a slow kernel cannot mislay a label.
        self._at = [item.id for item in self._items].index(message["item"])
        change = {key: value for key, value in message.items() if key in ("scores", "tags", "note")}
        try:
            if change:
                self._labels.record({message["item"]: change})
            self._at = min(max(self._at + message.get("move", 0), 0), len(self._items) - 1)
            self._show(advance="scores" in change and not self.page["finished"])
        except PromptlabError as error:
            self.page = self.page | {"error": f"Not saved. {error}", "turn": self.page["turn"] + 1}

    def _show(self, *, advance: bool) -> None:
        labels, saved = self._labels, read_labels(self._labels.folder)
        mine = [saved.get(item.id, {}).get(labels.rater) for item in self._items]
        todo = [at for at, label in enumerate(mine) if not labels.finished(label)]
        if advance and todo:
            self._at = next((at for at in todo if at >= self._at), todo[0])
        item, scale = self._items[self._at], labels.rubric.scale
        shown = [*item.inputs.items(), ("reference", item.reference)]
        self.page = (mine[self._at] or Label(item=item.id, rater=labels.rater)).model_dump() | {
            "turn": self.page.get("turn", 0) + 1,
            "position": self._at + 1,
            "total": len(mine),
            "left": len(todo),
            "finished": self._at not in todo,
            "task": labels.rubric.task,
            "context": [[name, inert(text)] for name, text in shown if text is not None],
            "answers": [inert(text) for text in item.answers],
            "criteria": list(labels.rubric.criteria.items()),
            "options": _options(scale),
            "choices": list(labels.tags),
        }


def _options(scale: tuple[int, int] | None) -> list[tuple[float, str, str]]:
    """Each button's value, caption and key."""
    if scale is None:
        return [(1, "A is better", "1"), (0.5, "Tie", "0"), (0, "B is better", "2")]
    if scale == (0, 1):
        return [(1, "Pass", "1"), (0, "Fail", "0")]
    keys = dict(enumerate("0123456789t"))
    return [(level, str(level), keys.get(level, "")) for level in range(scale[0], scale[1] + 1)]

"""What `check` found: for a terminal, a pull request and a CI system."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from promptlab.display import Block, Heading, Shown, inert
from promptlab.values.gate import PASS

if TYPE_CHECKING:
    import pandas as pd

WARNING, INVALID, REGRESSION, CRASH = "warning", "invalid", "regression", "crash"
EXIT_CODES = {CRASH: 2, REGRESSION: 1, INVALID: 3}  # the first that applies
CHECKLIST = (
    "The changelog gives the change, its reason, its expected effect and its risk.",
    "One thing changed, or an ablation tells the changes apart.",
    "The version suits callers: variables, schemas and contract are the same, or it is MAJOR.",
    "The verdict is against production, on cases that the prompt was not tuned on.",
    "Someone read the outputs that got worse, and the adversarial cases.",
    "Tool rights and guardrails are no wider than they need to be.",
    "No secret or personal data is in the text, the examples or the cases.",
    "Latency and cost are acceptable, and the rollback target is right.",
)


@dataclass(frozen=True)
class Finding:
    """The result of one rule on one prompt or release."""

    subject: str
    rule: str
    level: str
    message: str


@dataclass(frozen=True, repr=False)
class Report(Shown):
    """The findings of a check. With `strict`, a warning counts as invalid."""

    findings: Sequence[Finding]
    strict: bool = False

    def _level(self, finding: Finding) -> str:
        return INVALID if self.strict and finding.level == WARNING else finding.level

    @property
    def exit_code(self) -> int:
        """0 if all is well, 1 for a regression, 2 if it could not measure, 3 if invalid."""
        levels = set(map(self._level, self.findings))
        return next((code for level, code in EXIT_CODES.items() if level in levels), 0)

    @property
    def headline(self) -> str:
        """The outcome, with a count of each kind of finding."""
        levels = [finding.level for finding in self.findings]
        counts = [f"{n} {k}" for k in (*EXIT_CODES, WARNING, PASS) if (n := levels.count(k))]
        return f"promptlab check {'failed' if self.exit_code else 'passed'}: {', '.join(counts)}"

    def _ordered(self) -> list[Finding]:
        return sorted(self.findings, key=lambda f: [*EXIT_CODES, WARNING, PASS].index(f.level))

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(map(asdict, self._ordered()))

    def blocks(self) -> list[Block]:
        lines = [f"{f.level.upper()} {f.subject}, {f.rule}: {f.message}" for f in self._ordered()]
        return [*lines, Heading(self.headline)]

    def markdown(self) -> str:
        """A summary for a pull request, with the review checklist."""

        def cell(text: str) -> str:
            # Nothing from a prompt may become a link, a mention, an image or a new cell.
            text = " ".join(inert(text).split()).replace("`", "'").replace("|", "¦")
            return f"`{text}`" if re.search(r"[<>\[\]*~$&\\@#]|://|www\.|\b_", text) else text

        rows = [
            f"| {' | '.join(map(cell, (f.level, f.subject, f.rule, f.message)))} |"
            for f in self._ordered()
        ]
        head = [f"## {self.headline}", "", "| Result | Prompt | Rule | Detail |", "|---" * 4 + "|"]
        tail = ["", "### Review checklist", "", *(f"- [ ] {item}" for item in CHECKLIST), ""]
        return "\n".join(head + rows + tail)

    def junit(self) -> str:
        """JUnit XML: a regression or an invalid prompt is a failure, and a crash is an error."""
        tags = {REGRESSION: "failure", INVALID: "failure", CRASH: "error"}
        kinds = [tags.get(self._level(finding), "system-out") for finding in self.findings]
        counts = {f"{kind}s": str(kinds.count(kind)) for kind in ("failure", "error")}
        suites = ElementTree.Element("testsuites")
        counts |= {"name": "promptlab check", "tests": str(len(kinds))}
        suite = ElementTree.SubElement(suites, "testsuite", counts)
        for finding, kind in zip(self.findings, kinds, strict=True):
            text = re.sub("[\ufffe\uffff]", "", inert(finding.message))
            names = {"classname": inert(finding.subject), "name": inert(finding.rule)}
            case = ElementTree.SubElement(suite, "testcase", names)
            about = {} if kind == "system-out" else {"type": finding.level, "message": text}
            ElementTree.SubElement(case, kind, about).text = f"{finding.level}: {text}"
        ElementTree.indent(suites)
        return ElementTree.tostring(suites, "unicode") + "\n"

"""A report in the XML that CI systems read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Outcome:
    path: Path
    seconds: float
    problem: str | None


def junit_report(outcomes: Sequence[Outcome]) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="pi-rpc conformance",
        tests=str(len(outcomes)),
        failures=str(sum(bool(outcome.problem) for outcome in outcomes)),
        errors="0",
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    for outcome in outcomes:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=_fit(outcome.path.absolute().parent.name),
            name=_fit(outcome.path.stem),
            time=f"{outcome.seconds:.3f}",
        )
        if outcome.problem:
            problem = _fit(outcome.problem)
            ElementTree.SubElement(case, "failure", message=problem.split("\n")[0]).text = problem
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _fit(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)

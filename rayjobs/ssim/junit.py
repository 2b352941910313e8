"""Reading pytest's JUnit report of each task, and joining them into the lane's."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rayjobs.ssim.discovery import Task
from rayjobs.ssim.logs import Logs
from rayjobs.ssim.outcomes import Outcome, Tally, TaskStatus
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import open_to_read
from rayjobs.storage.writing import atomic_writer

LOG_TAIL_BYTES = 2**16
_FORBIDDEN_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def read_tally(report: Path) -> Tally | None:
    """None if pytest did not get as far as a whole report."""
    if (cases := _read_cases(report)) is None:
        return None
    skips = [skip for case in cases if (skip := case.find("skipped")) is not None]
    skipped = sum(skip.get("type") != "pytest.xfail" for skip in skips)
    return Tally(len(cases) - skipped, skipped)


def write_junit(path: Path, outcomes: Mapping[Task, Outcome], logs: Logs) -> None:
    """A test suite for each task, so that a CI page shows the same outcome as the lane."""
    root = Element("testsuites", name="rayjobs ssim")
    root.extend([_suite(task, outcome, logs) for task, outcome in outcomes.items()])
    _count(root, sum(outcome.duration_s or 0 for outcome in outcomes.values()))
    ElementTree.indent(root)
    with atomic_writer(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)


def _read_cases(report: Path) -> list[Element] | None:
    try:
        refresh(report)
        # An interrupted pytest leaves a case without a name.
        return [case for case in ElementTree.parse(report).iter("testcase") if case.get("name")]
    except (OSError, ElementTree.ParseError):
        return None


def _suite(task: Task, outcome: Outcome, logs: Logs) -> Element:
    suite = Element("testsuite", name=_legal(task.name))
    suite.extend(_read_cases(logs.report(task)) or [])
    shows_failure = suite.find("*/failure") is not None or suite.find("*/error") is not None
    if len(suite) == 0 or (outcome.fails_lane and not shows_failure):
        suite.append(_case_for_task(task, outcome, logs.log(task)))
    _count(suite, outcome.duration_s or 0)
    return suite


def _case_for_task(task: Task, outcome: Outcome, log: Path) -> Element:
    """Stands for what pytest could not report: a crash, a timeout, a terminated or unrun task."""
    case = Element("testcase", classname=_legal(task.file.stem), name=_legal(task.name))
    case.set("time", f"{outcome.duration_s or 0:.3f}")
    message = _legal(f"{outcome.status}: {outcome.note or f'exit code {outcome.exit_code}'}")
    if outcome.status is TaskStatus.SKIPPED:
        SubElement(case, "skipped", message=message)
    else:
        tag = "failure" if outcome.status is TaskStatus.FAILED else "error"
        SubElement(case, tag, message=message).text = _legal(_tail(log))
    return case


def _count(element: Element, duration_s: float) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        element.set(attribute, str(len(element.findall(f".//testcase[{tag}]"))))
    element.set("time", f"{duration_s:.3f}")


def _tail(log: Path) -> str:
    try:
        with open_to_read(log) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _legal(text: str) -> str:
    return _FORBIDDEN_IN_XML.sub("\ufffd", text)

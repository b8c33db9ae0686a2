"""Parse the policies and gains of a report from its rendered text."""

import html
import re
from typing import NamedTuple

import numpy as np

NUMBER_PATTERN = r"[-+]?[\d,.]*\d"


class StatedGain(NamedTuple):
    policy: str
    baseline: str
    estimate: float
    low: float
    high: float


def get_answer(result, question):
    row = result.to_frame().filter(like=question, axis=0).iloc[0]
    return f"{row['verdict']} {row['detail']}".replace("\N{MINUS SIGN}", "-")


def read_table(result, first_header):
    """Return the rows of the table whose first column is `first_header`."""
    for table in re.findall(r"<table>.*?</table>", result.html, re.DOTALL):
        header, *rows = (
            [
                html.unescape(cell).replace("\N{MINUS SIGN}", "-")
                for cell in re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row)
            ]
            for row in re.findall(r"<tr>(.*?)</tr>", table)
        )
        if header[0] == first_header:
            return rows
    return []


def read_summary_gains(result):
    pattern = (
        rf"(?:Averaged over all rows, )?(.*) gains ({NUMBER_PATTERN})[a-z ]* "
        rf"\(95% interval ({NUMBER_PATTERN}) to ({NUMBER_PATTERN})\) over (.*)"
    )
    sentences = get_answer(result, "What should").removesuffix(".").split(". ")
    matches = filter(None, (re.fullmatch(pattern, text) for text in sentences))
    return [_build_gain(*match.group(1, 5, 2, 3, 4)) for match in matches]


def read_table_gains(result):
    return [
        _build_gain(*name.split(", over "), estimate, *interval.split(" to "))
        for name, estimate, interval in read_table(result, "Policy")
        if interval != "unbounded"
    ]


def _build_gain(policy, baseline, *numbers):
    values = [float(number.replace(",", "")) for number in numbers]
    return StatedGain(policy[0].lower() + policy[1:], baseline, *values)


def parse_action(text, arms):
    """Return the dose in `text`, or its probability of each of `arms`."""
    if match := re.search(rf"everybody about ({NUMBER_PATTERN})", text):
        return float(match[1].replace(",", ""))
    probabilities = np.zeros(len(arms))
    for label, percent in re.findall(
        r"(?:“(\w+)” to )?(?:everybody|(?:a random|another) ([\d.]+)%)", text
    ):
        arm = [*map(str, arms)].index(label) if label else 1
        probabilities[arm] = float(percent or 100) / 100
    probabilities[0] = 1 - probabilities[1:].sum()
    return probabilities


def apply_printed_rule(result, X, arms):
    """Return each row's action under the rule that the page prints."""
    rows = read_table(result, "Where")
    conditions = [
        row[0].replace(" is not ", " != ").replace(" is ", " == ") for row in rows
    ]
    masks = np.array([X.eval(condition) for condition in conditions])
    assert np.all(masks.sum(axis=0) == 1)
    return np.array([parse_action(row[1], arms) for row in rows])[masks.argmax(axis=0)]

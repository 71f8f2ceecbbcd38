"""Renders templates with the test program and with transformers, for comparison."""

import copy
import datetime
import json
import os
import subprocess
from unittest import mock

EPOCH = 1_741_064_767  # 2025-03-04 05:06:07 UTC


class FixedClock(datetime.datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.datetime.fromtimestamp(EPOCH, datetime.UTC).replace(tzinfo=None)


def render(build, cases, epoch=EPOCH):
    """One answer for each case; render_templates.cpp describes both."""
    result = subprocess.run(
        [build / "tests" / "bin" / "render_templates"],
        input="".join(json.dumps(case) + "\n" for case in cases).encode(),
        capture_output=True,
        env={**os.environ, "SOURCE_DATE_EPOCH": str(epoch)},
        check=False,
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    answers = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(answers) == len(cases)
    return answers


def outcome(function, *arguments, **options):
    """What a call into transformers gives at EPOCH: the text, or the exception."""
    from transformers.utils import chat_template_utils

    with mock.patch.object(chat_template_utils, "datetime", FixedClock):
        try:
            return function(*arguments, **options)
        except Exception as error:
            return error


def oracle(template, variables):
    """Renders in the Jinja environment of transformers, whose indent filter can change a list."""
    from transformers.utils.chat_template_utils import _compile_jinja_template

    return outcome(lambda: _compile_jinja_template(template).render(copy.deepcopy(variables)))


def agrees(answer, expected):
    return "error" in answer if isinstance(expected, Exception) else answer.get("text") == expected


def marked(answer):
    """The text, with «» around that of messages and ‹› around the assistant's."""
    text, out, done = answer["text"].encode(), b"", 0
    for begin, end, origin in answer["spans"]:
        assert done <= begin < end <= len(text)
        left, right = {"message": "«»", "assistant": "‹›"}[origin]
        out += text[done:begin] + left.encode() + text[begin:end] + right.encode()
        done = end
    return (out + text[done:]).decode()

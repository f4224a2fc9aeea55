"""Extracts the code blocks and commands of a documentation page."""

import re
import shlex

CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
FILE_HEADER = re.compile(r"# (\S+\.py)\n")


def find_code_blocks(page, language):
    return [code for tag, code in CODE_BLOCK.findall(page.read_text()) if tag == language]


def find_command(page, prefix):
    """Return the arguments of the first shell command on `page` that starts with `prefix`."""
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    return shlex.split(next(line for line in lines if line.startswith(prefix)), comments=True)


def append_page_files(page, directory):
    for code in find_code_blocks(page, "python"):
        with (directory / FILE_HEADER.match(code)[1]).open("a") as file:
            file.write(f"\n{code}")

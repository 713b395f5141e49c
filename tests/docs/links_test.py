"""Every relative link of the manual must lead to a file, and every anchor to a heading."""

import re
import tempfile
import unittest
from collections import Counter
from pathlib import Path

from examples import all_pages, without_blocks


def prose(page):
    return without_blocks(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them: a heading that comes again gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def broken_links(page):
    broken = []
    for link in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


class Links(unittest.TestCase):
    def test_the_manual_has_no_broken_link(self):
        for page in all_pages():
            with self.subTest(str(page)):
                self.assertEqual(broken_links(page), [])

    def test_broken_links_are_found(self):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.md")
            page.write_text(
                "# A `b_c`?\n\n## A b_c\n\n```sh\n# Comment\n```\n\n"
                "[1](#a-b_c) [2](page.md#a-b_c-1) [3](https://example.org) `x[4](code)`\n"
                "[5](absent.md) [`6`](#comment) [7](page.md#a-b_c-2)\n"
            )
            self.assertEqual(broken_links(page), ["absent.md", "#comment", "page.md#a-b_c-2"])


unittest.main()

"""The manual says what the program does. tests/jobs/test_manual.py runs its commands."""

import re
import subprocess

from build_folder import BIN, ROOT


def test_the_reference_of_keys_is_current():
    """If this fails, run: build/bin/tutti keys > docs/configuration.md"""
    printed = subprocess.check_output([BIN / "tutti", "keys"], text=True)
    assert (ROOT / "docs/configuration.md").read_text() == printed


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    """A lambda of C++ is no link."""
    links = [
        (page.parent / (file or page.name), anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for file, anchor in re.findall(
            r"(?<![\[&=])\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()
        )
    ]
    assert links
    assert [file for file, _ in links if not file.exists()] == []
    assert [link for link in links if link[1] and link[1] not in anchors_of(link[0])] == []

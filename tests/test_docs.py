"""The manual says what the program does."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_reference_of_keys_is_current():
    """If this fails, run: build/bin/tutti keys > docs/configuration.md"""
    printed = subprocess.check_output([ROOT / "build/bin/tutti", "keys"], text=True)
    assert (ROOT / "docs/configuration.md").read_text() == printed


def test_links_lead_somewhere():
    """A lambda of C++ is no link."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"(?<![\[&=])\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []

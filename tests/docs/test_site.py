"""The manual builds as a site, which is also the check of its links."""

import json
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

ROOT = Path(__file__).parents[2]


def build_site(folder, **changes):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), **changes))


def test_the_site_builds_and_can_be_searched(tmp_path):
    build_site(tmp_path)
    index = json.loads((tmp_path / "search/search_index.json").read_text())
    found = {each["location"] for each in index["docs"] if "max_clock_jump" in each["text"]}
    assert "docs/reference/settings.html#time-and-order" in found
    assert (tmp_path / "examples/sales.toml").exists()


@pytest.mark.parametrize("link", ["docs/gone.md", "docs/page.md#gone", "#gone", "gone.py"])
def test_a_broken_link_fails_the_build(link, tmp_path, caplog):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/page.md").write_text("# Page")
    (tmp_path / "README.md").write_text(f"[whole](docs/page.md#page) [broken]({link})")
    with pytest.raises(Abort, match="1 warning"):
        build_site(
            tmp_path / "site", docs_dir=str(tmp_path / "docs"), nav=["README.md", "docs/page.md"]
        )
    assert link in caplog.text

import re
from pathlib import Path

from prmonitor.export.web import manual

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text())


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and f'id="{anchor}"' not in manual.page(target.stem)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / path for path, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - linked == set()

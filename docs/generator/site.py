"""A hook for MkDocs, which gives the site the layout of the repository.

The README is then its front page, and a relative link means the same in both.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_LINK = re.compile(r"\]\(([^):#]+)[)#]")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the README, every page in `docs`, and whatever those link to."""
    root = Path(config.docs_dir).parent
    site = Files([file for file in files if file.src_dir != config.docs_dir])
    wanted = ["README.md", *(p.relative_to(root).as_posix() for p in root.glob("docs/**/*.md"))]
    while wanted:
        name = wanted.pop()
        if name in site.src_uris or not (root / name).is_file():
            continue  # MkDocs reports a link to a file that is missing.
        site.append(File(name, str(root), config.site_dir, config.use_directory_urls))
        if name.endswith(".md"):
            links = _LINK.findall((root / name).read_text("utf-8"))
            folder = posixpath.dirname(name)
            wanted += (posixpath.normpath(posixpath.join(folder, link)) for link in links)
    return site

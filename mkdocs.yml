# `make docs` builds the manual into out/site. A broken link or anchor fails the build.
site_name: Driftline
site_dir: out/site
use_directory_urls: false
strict: true
hooks: [docs/generator/site.py]

theme:
  name: material
  font: false # Otherwise each page asks another host for fonts.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Contents and terms: docs/README.md
  - Guides:
      - docs/guides/tutorial.md
      - docs/guides/tables.md
      - docs/guides/demand.md
      - docs/guides/fraud.md
      - docs/guides/offers.md
      - docs/guides/topics.md
      - docs/guides/serving.md
      - docs/dashboard.md
      - docs/guides/production.md
      - docs/guides/mending.md
      - docs/guides/python.md
      - examples/README.md
  - Concepts:
      - docs/concepts/predictions.md
      - docs/concepts/events.md
      - docs/concepts/series.md
      - docs/concepts/delivery.md
      - docs/concepts/methods.md
      - docs/auto.md
  - Reference:
      - docs/reference/settings.md
      - docs/reference/messages.md
      - docs/reference/commands.md
      - docs/reference/formats.md
      - docs/reference/monitoring.md
  - The project:
      - docs/benchmarks.md
      - docs/architecture.md
      - CHANGELOG.md

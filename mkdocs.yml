site_name: stepgrid
site_description: What did the model learn, and when?
site_dir: build/site
strict: true
use_directory_urls: false  # The site can then be read from disk.
exclude_docs: "*.py*"
hooks: [docs/references.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false  # Its fonts would be fetched from another site.
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - terms.md
  - Guides to evaluating:
      - checkpoints.md
      - own-runs.md
      - measures.md
      - internals.md
      - interventions.md
      - writing-a-measure.md
      - clusters.md
      - backends.md
  - Guides to results:
      - results.md
      - analysis.md
      - comparing.md
      - figures.md
      - housekeeping.md
  - Guides to training:
      - training.md
      - growing-tokens.md
      - span-corruption.md
      - simplify.md
  - Help:
      - troubleshooting.md
      - migration.md
  - Reference:
      - api.md
      - commands.md
      - definitions.md
      - protocol.md
      - trainers.md
      - store.md
  - Background:
      - speed.md
      - benchmarks.md
      - development.md

site_name: StormGen
strict: true
use_directory_urls: false  # So that the pages open from a folder, with no server.
theme:
  name: readthedocs
  highlightjs: false  # It would need a network.
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Contents: index.md
  - Start:
      - install.md
      - first-study.md
      - own-data.md
      - glossary.md
  - Guides:
      - fetch.md
      - rain.md
      - screening.md
      - frequency.md
      - rainyday.md
      - design.md
      - transpose.md
      - generate.md
      - flood.md
      - study.md
      - export.md
      - satellite.md
      - catalog.md
      - train.md
      - augment.md
      - verify.md
      - analogs.md
      - python.md
      - outputs.md
      - cluster.md
  - Reference:
      - commands.md
      - configuration.md
      - api.md
      - formats.md
      - results.md
      - measures.md
  - Background:
      - methods.md
      - fast-preset.md
      - cascade-preset.md
      - paper-preset.md
      - model-card.md
      - satellite-models.md
      - validation.md
      - architecture.md

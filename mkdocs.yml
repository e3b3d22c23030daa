# `make docs` builds the manual into site/. Neither building nor reading it needs a network.
site_name: belief-tracker
site_description: Turns noisy MQTT sensor readings into calibrated beliefs.
strict: true
use_directory_urls: false
exclude_docs: |
  _generate/
  __pycache__/
hooks: [docs/_generate/hooks.py]
extra_css: [manual.css]
extra: {generator: false}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
  palette: {primary: blue grey, accent: indigo}

plugins:
  - search:
      # Keys such as `limits.max_entities` are found whole and by their parts.
      separator: '[\s\-,:=\[\]()"`/]+|\.(?!\d)'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_attribute_values: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}
  - toc: {permalink: true, toc_depth: 3}

nav:
  - Start:
      - Overview: index.md
      - start/install.md
      - start/tutorial.md
      - start/concepts.md
      - start/choosing.md
  - Guides:
      - guides/discover.md
      - guides/devices.md
      - guides/tables.md
      - guides/units.md
      - guides/bags.md
      - guides/hindsight.md
      - guides/derived.md
      - guides/fitting.md
      - guides/learned.md
      - guides/calibration.md
      - guides/alarms.md
      - guides/time-until.md
      - guides/zones.md
      - guides/health.md
      - guides/decisions.md
      - guides/simulation.md
      - guides/filterpy.md
      - guides/python.md
      - guides/families.md
  - Models:
      - models/classifiers.md
      - models/hmm.md
      - models/anomaly.md
      - models/regression.md
      - models/networks.md
      - models/network-algorithms.md
      - models/state-space.md
      - models/equations.md
      - models/particles.md
      - models/localisation.md
      - models/laser.md
      - models/ensembles.md
  - Operate:
      - operate/deploy.md
      - operate/brokers.md
      - operate/monitor.md
      - operate/secure.md
      - operate/cluster.md
      - operate/editing.md
      - operate/guarantees.md
      - operate/backlog.md
      - operate/retained.md
  - Reference:
      - reference/config.md
      - reference/messages.md
      - reference/events.md
      - reference/commands.md
      - reference/metrics.md
      - reference/python.md
      - reference/limits.md
      - reference/glossary.md
  - Evidence:
      - evidence/accuracy.md
      - evidence/faults.md
      - evidence/speed.md
  - Architecture:
      - architecture.md
      - contributing.md

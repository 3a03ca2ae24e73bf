site_name: Unbraid
theme: readthedocs
use_directory_urls: false
hooks: [docs/site/hooks.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [shared/src, packages/coda/src, packages/psa/src, packages/sepclr/src, packages/sta/src]
          options:
            show_source: false
            show_root_heading: true
            inherited_members: true
            filters: ["!^_"]
nav:
  - index.md
  - install.md
  - Tutorials: [tutorials/photos.md, tutorials/cohort.md, tutorials/footage.md]
  - results.md
  - claims.md
  - ablations.md
  - Methods: [objects.md, psa.md, identifiability.md, coda.md, sepclr.md, subtypes.md, sta.md, behaviour.md]
  - Using them: [data.md, runs.md, api.md, scaling.md, performance.md]
  - architecture.md

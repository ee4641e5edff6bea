# `.ci/site` builds the manual as a site, in build/site.
site_name: beam_quantiles
docs_dir: build/manual
site_dir: build/site
strict: true
use_directory_urls: false  # so that it can be read from disk
theme:
  name: readthedocs
  highlightjs: false  # which would load from the network
extra_css:
  - docs/site.css
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - README.md
  - docs/tutorial.md
  - Guides:
      - docs/guides/combine-fns.md
      - docs/guides/buckets.md
      - docs/guides/percentiles.md
      - docs/guides/scorecard.md
      - docs/guides/drift.md
      - docs/guides/from-tft.md
      - docs/guides/choosing-features.md
      - docs/guides/boosted-trees.md
      - docs/guides/serving.md
      - docs/guides/running.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/command.md
      - docs/reference/rules.md
      - docs/reference/guarantee.md
      - docs/reference/formats.md
      - docs/reference/limits.md
      - docs/reference/files.md
      - docs/reference/types.md
      - docs/reference/boundaries.md
      - docs/reference/scorecards.md
      - docs/reference/summaries.md
      - docs/reference/windows.md
      - docs/reference/drift.md
      - docs/reference/splits.md
      - docs/reference/tensorflow.md
      - docs/reference/runners.md
  - Project:
      - docs/performance.md
      - CHANGELOG.md
      - docs/code.md
      - sample_data/README.md

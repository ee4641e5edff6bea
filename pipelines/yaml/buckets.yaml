# Fits boundaries on two columns and applies them. From the root of the checkout:
#
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipelines/yaml/buckets.yaml --runner FnApiRunner \
#       --jinja_variables '{"input": "sample_data/flights.csv", "output": "buckets.json"}'
providers:
  - include: providers.yaml

pipeline:
  transforms:
    - type: ReadFromCsv
      name: Flights
      config:
        path: "{{ input }}"
        usecols: [dep_delay, distance]
        dtype: float64

    - type: BucketBoundaries
      input: Flights
      config:
        num_buckets: 4

    - type: Bucketize
      input:
        rows: Flights
        boundaries: BucketBoundaries
      config:
        columns: [dep_delay, distance]

    - type: WriteToJson
      input: Bucketize
      config:
        path: "{{ output }}"

# Tails and drift of the worse of two delays, and buckets that predict it. It is run as buckets.yaml is, and writes
# OUTPUT.tails, OUTPUT.drift and OUTPUT.buckets.
providers:
  - include: providers.yaml

pipeline:
  transforms:
    - type: ReadFromCsv
      name: Flights
      config:
        path: "{{ input }}"
        usecols: [month, hour, dep_delay, arr_delay]
        dtype: float64

    - type: NthElement
      name: Delays
      input: Flights
      config: {n: 0, reverse: true, columns: [dep_delay, arr_delay], output: worst}

    - type: QuantilesAt
      input: Delays
      config: {probabilities: [0.5, 0.999], columns: [worst], by: [month]}

    - type: Filter
      name: Winter
      input: Delays
      config: {language: python, keep: month <= 2}

    - type: Compare
      input: {rows: Delays, reference: Winter}
      config: {columns: [worst]}

    - type: SupervisedBoundaries
      input: Delays
      config: {num_buckets: 3, target: worst, columns: [hour], between: true}

    - {type: WriteToJson, name: Tails, input: QuantilesAt, config: {path: "{{ output }}.tails"}}
    - {type: WriteToJson, name: Drift, input: Compare, config: {path: "{{ output }}.drift"}}
    - {type: WriteToJson, name: Buckets, input: SupervisedBoundaries, config: {path: "{{ output }}.buckets"}}

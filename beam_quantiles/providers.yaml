# Makes the transforms known to Beam YAML. The package must be installed where the pipeline is built.
- type: python
  config: {}
  transforms:
    BucketBoundaries: beam_quantiles.yaml.BucketBoundaries
    Bucketize: beam_quantiles.yaml.Bucketize
    Compare: beam_quantiles.yaml.Compare
    NthElement: beam_quantiles.yaml.NthElement
    QuantilesAt: beam_quantiles.yaml.QuantilesAt
    SupervisedBoundaries: beam_quantiles.yaml.SupervisedBoundaries

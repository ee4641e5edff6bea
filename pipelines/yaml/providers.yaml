# The listing is part of the package. Outside a checkout, include the path that `beam_quantiles.yaml.PROVIDERS` holds.
- include: ../../beam_quantiles/providers.yaml

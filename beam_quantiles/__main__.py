import sys

from beam_quantiles.cli.main import main

sys.exit(main())

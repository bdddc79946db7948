import sys

from icemeta.cli import main

sys.exit(main())

import sys

from gaussgm.cli import main

sys.exit(main())

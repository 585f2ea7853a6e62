import sys

from rdfs.cli import main

sys.exit(main())

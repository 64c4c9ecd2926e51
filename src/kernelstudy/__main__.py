import sys

from kernelstudy.cli.main import main

sys.exit(main())

import sys

from placement_sched.cli.main import main

sys.exit(main())

"""The `marl` command: one module per subcommand. Heavy imports wait until a command needs them."""

import sys

from marl_rllib.errors import InputError
from marl_rllib.systems import require_posix

try:  # here, so that no command's imports can fail first
    require_posix()
except InputError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(2)

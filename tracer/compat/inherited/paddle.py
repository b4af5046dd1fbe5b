"""What `import paddle` finds in a child of a process that has the alias."""

import sys

from tracer.compat.alias import alias_paddle

if __name__ == "paddle":
    del sys.modules["paddle"]
    alias_paddle()

from compilers import require_isolation

# Before any test module can make JAX start a backend.
require_isolation()

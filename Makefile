# Each target sets up the virtual environment that it needs. `make test PYTHON=python3.13` picks
# the interpreter, and `make test ARGS="-k ragged"` passes arguments on.
PYTHON ?= python3
ARGS ?=

VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
MAIN := .venv-$(VERSION)
PEERS := .venv-peers-$(VERSION)
NOTEBOOK := .venv-notebook-$(VERSION)
LINT := .venv-lint-$(VERSION)
GPU := .venv-gpu
TPU := .venv-tpu

$(MAIN)/ready: REQUIREMENTS = -e '.[test]'
$(PEERS)/ready: REQUIREMENTS = -e '.[test,peers]'
$(NOTEBOOK)/ready: REQUIREMENTS = -e '.[test,notebook]'
$(LINT)/ready: REQUIREMENTS = -e '.[lint]'
$(GPU)/ready: REQUIREMENTS = -e '.[test]' jax==0.10.2 jaxlib==0.10.2 \
	jax-cuda13-plugin==0.10.2 jax-cuda13-pjrt==0.10.2 'nvidia-cuda-nvcc==13.*'
$(TPU)/ready: REQUIREMENTS = -e '.[test]' jax==0.10.2 jaxlib==0.10.2 'libtpu==0.0.42.*'

# Only their models are used, so they come without their dependencies, in a folder of their own.
TOOLKITS := paddleclas==2.6.0 paddleseg==2.8.0 paddlenlp==2.8.1 ppgan==2.1.0 paddlesci==1.4.0 \
	paddledet==2.6.0 einops==0.8.* six==1.*

# What `make quick` runs. Together they should take under three minutes of CPU time.
QUICK := test_architecture.py capture/test_language.py capture/test_control_flow.py \
	interop/test_to_jax.py kernels/test_kernels_in_64_bits.py nn/test_layer_members.py \
	programs/test_program.py saving/test_free_sizes.py sequences/test_segments.py \
	sizes/test_mixed_workloads.py storage/test_checkpoints.py tensor/test_gradient_tape.py \
	tensor/test_tensor_values.py tensor/test_writes.py training/test_compiled_training.py

# A stub hides its module from mypy, so these get a run of their own.
STUBBED := tracer/core/tensor.py tracer/ragged/ragged.py

# With a network, the TPU compiler would look for a cloud's metadata server.
OFFLINE = unshare $(if $(filter 0,$(shell id -u)),-n,-rn) env JAX_PLATFORMS=cpu \
	TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE=v5litepod-4 TPU_WORKER_HOSTNAMES=localhost

.PHONY: help demo quick test test-slow exhaustive test-peers test-toolkits test-notebooks \
	test-packaging accelerators compile-gpu compile-tpu sanitize lint bench device notebook api \
	environments clean

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: $(MAIN)/ready ## train a text classifier
	$(MAIN)/bin/python -m tracer.demo $(ARGS)

quick: $(MAIN)/ready ## run a few tests of each part, in under two minutes
	$(MAIN)/bin/python -m pytest -n 2 $(addprefix tests/,$(QUICK)) $(ARGS)

test: $(MAIN)/ready ## run the tests that need no other framework, but for the slow ones
	$(MAIN)/bin/python -m pytest -n 2 -m "not slow" $(ARGS)

test-slow: $(MAIN)/ready ## run the slow ones: long runs, several processes, and every op's traits
	$(MAIN)/bin/python -m pytest -n 2 -m slow $(ARGS)

exhaustive: $(MAIN)/ready ## run every op at a capacity, every rule of the interpreter, and generated programs
	$(MAIN)/bin/python -m pytest -n 2 -m exhaustive --all-cases $(ARGS)

test-peers: $(PEERS)/ready ## compare with Paddle, torch, flax and equinox
	$(PEERS)/bin/python -m pytest -n 2 tests/peers $(ARGS)

test-toolkits: $(PEERS)/toolkits/ready ## run the models of Paddle's toolkits, and compare with Paddle
	$(PEERS)/bin/python -m pytest tests/toolkits $(ARGS)

test-notebooks: $(NOTEBOOK)/ready ## run the notebooks, the manual's examples and the tests in a real kernel
	$(NOTEBOOK)/bin/python -m pytest tests/notebooks $(ARGS)

test-packaging: $(MAIN)/ready ## install from a wheel and from git, with and without a compiler
	$(MAIN)/bin/python -m pytest tests/packaging $(ARGS)

accelerators: compile-gpu compile-tpu ## compile for an H100 and a TPU v5e, with neither (Linux)

compile-gpu compile-tpu: compile-%: .venv-%/ready
	$(OFFLINE) $(<D)/bin/python -m pytest tests/accelerators $(ARGS)

sanitize: $(MAIN)/ready ## run the native kernels under AddressSanitizer (Linux, g++)
	PYTHONPATH=tests $(MAIN)/bin/python tests/kernels/sanitized_pooling.py
	PYTHONPATH=tests $(MAIN)/bin/python tests/nn/sanitized_layers.py
	PYTHONPATH=tests $(MAIN)/bin/python tests/kernels/sanitized_sequences.py

lint: $(LINT)/ready ## check style, types and layering
	$(LINT)/bin/ruff check
	$(LINT)/bin/ruff format --check
	$(LINT)/bin/mypy
	$(LINT)/bin/mypy --follow-imports=silent $(STUBBED)
	$(LINT)/bin/lint-imports

bench: $(PEERS)/ready ## measure speed against the other frameworks
	$(PEERS)/bin/python -m benchmarks $(ARGS)

device: $(PEERS)/ready ## check and time tracer on JAX's device; ARGS=--small suits a CPU
	$(PEERS)/bin/python -m benchmarks.device $(ARGS)

notebook: $(NOTEBOOK)/ready ## open the notebooks in JupyterLab
	$(NOTEBOOK)/bin/jupyter lab notebooks $(ARGS)

api: $(MAIN)/ready ## rewrite docs/api.md, the stubs, and the snapshot of public names
	$(MAIN)/bin/python docs/generate_api.py
	$(MAIN)/bin/python docs/generate_stubs.py

environments: $(addsuffix /ready,$(MAIN) $(PEERS) $(NOTEBOOK) $(LINT) $(GPU))

clean: ## remove the environments and what was built
	rm -rf .venv-* build dist *.egg-info ops/tracer_ops/*.so

$(PEERS)/toolkits/ready: Makefile | $(PEERS)/ready
	rm -rf $(@D)
	$(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
		--ignore-requires-python --target $(@D) $(TOOLKITS)
	@touch $@

# pip writes no bytecode for an editable install, and Python may be set to write none either.
.venv-%/ready: pyproject.toml setup.py $(wildcard ops/csrc/*.* ops/csrc/*/*)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "tracer needs Python 3.11 or later. Name one: make PYTHON=python3.11 ..." >&2; exit 1; }
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check $(REQUIREMENTS)
	$(@D)/bin/python -m compileall -q tracer ops/tracer_ops
	@touch $@

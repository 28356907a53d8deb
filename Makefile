# make run    trains a network in Mininet; SWITCH=bmv2 or embedded, ARGS="--steps 20" for more
# make test   runs the quick tests; ARGS goes to pytest. `make test-all` adds the wide matrices.

SWITCH ?= auto
BIN := .venv/bin
BUILT := build/installed
NATIVE := $(wildcard hostlib/engine/*.txt hostlib/engine/*/* softswitch/runtime/* \
    softswitch/*/compiler/include/* lab/cables/* lab/simulator/* lab/wiresum_lab/*/*.cpp \
    lab/wiresum_lab/sim/native/*.hpp)
ENGINE_INCLUDES := $(addprefix -I,$(wildcard hostlib/engine/*/))
NS3 := ns3/simulator.h:libns3-dev

# One worker more than two cores need, since many tests only wait for a timeout or a shaped link.
PARALLEL := -n 3 --dist loadgroup

# Without bytecode on disk, each process of each fabric would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-wide test-all bench setup torch paper conformance ddp-step skewed schedules
.PHONY: gpu tuning experiments soak lint lint-python lint-cpp p4 p4-variant traces clean

run: setup
	$(BIN)/wiresum demo --switch $(SWITCH) $(ARGS)

test: setup
	$(BIN)/pytest $(PARALLEL) -m "not wide" $(ARGS)

# What `make test` leaves out.
test-wide: setup
	$(BIN)/pytest $(PARALLEL) -m wide $(ARGS)

test-all: setup
	$(BIN)/pytest $(PARALLEL) $(ARGS)

# How near the data path comes to the machine's limit; ARGS names some of the measures.
bench: torch
	@scripts/system-packages mpirun:openmpi-bin
	@$(BIN)/pip install --quiet mpi4py
	$(BIN)/python benchmarks/datapath.py $(ARGS)

# The tests and benchmarks that need a GPU. It installs nothing, and uses the torch that PYTHON has.
# ARGS names some of the parts.
gpu: PYTHON ?= python3
gpu:
	@$(PYTHON) benchmarks/gpu.py $(ARGS)

# torch's own test suite, on the backend "wiresum"; ARGS names some of its tests.
conformance: torch
	$(BIN)/python -m tests.torch_backend.conformance $(ARGS)

# A communication-bound DDP step on 8 hosts, beside gloo's.
ddp-step: torch
	$(BIN)/wiresum run --switch embedded --link-rate 100Mbit -- \
	    $(BIN)/python benchmarks/ddp_step.py $(ARGS)

# The "fast" all-to-all beside "pairwise" and gloo, and its planner beside SciPy's matchings.
skewed: torch
	$(BIN)/python benchmarks/skewed.py $(ARGS)
	$(BIN)/python benchmarks/planning.py

# Every algorithm on 2,048 ranks, without a network. It takes half an hour, and 7 GB.
schedules: setup
	$(BIN)/python -m tests.schedules 2048

# Measures the dispatcher's default, on a machine that does nothing else.
TUNE := $(BIN)/wiresum tune --switch embedded --link-rate 100Mbit --out build/tuning.json
ON_BRIDGE := $(BIN)/wiresum tune --switch bridge --mtu 1500 -b 2K -e 8M -f 8 --budget 0.03s \
    --extend build/tuning.json --out build/tuning.json
FAR := $(ON_BRIDGE) --link-rate 100Mbit --fault delay:all:1ms -e 1M
tuning: setup
	$(TUNE)
	$(TUNE) --extend build/tuning.json --workers h0,h2,h4,h6 --ranks-per-host 2 -b 256 -f 16
	$(TUNE) --extend build/tuning.json --workers h0 --ranks-per-host 8 -b 256 -e 16M -f 16 \
	    --budget 0.05s
	$(TUNE) --extend build/tuning.json --collectives allreduce -b 48K -e 96K -f 2 --budget 0.3s
	$(TUNE) --extend build/tuning.json --collectives allreduce -b 1M -e 4M --budget 0s \
	    --topology star:hosts=4 --ranks-per-host 4
	$(TUNE) --extend build/tuning.json --collectives alltoall,alltoallv -b 4K -e 1M -f 16 \
	    --topology star:hosts=4 --ranks-per-host 4 --nics-per-host 4
	$(ON_BRIDGE) --link-rate 100Mbit --collectives allreduce -b 1M -e 4M -f 4 --budget 0s
	$(ON_BRIDGE) --topology star:hosts=6
	$(ON_BRIDGE) --topology star:hosts=3 --ranks-per-host 2 \
	    --collectives allreduce,reduce_scatter,allgather
	$(FAR) --topology star:hosts=4
	$(FAR) --topology star:hosts=4 -b 32K -f 4 --budget 0.1s --collectives reduce,broadcast,alltoall
	$(FAR) --topology star:hosts=2 --ranks-per-host 3 -b 32K \
	    --collectives allreduce,reduce_scatter,allgather
	cp build/tuning.json hostlib/wiresum/tuning.json

experiments: setup
	for file in experiments/*.toml; do $(BIN)/wiresum experiment $$file $(ARGS) || exit; done

# Canary's experiments on 1,024 simulated hosts. ARGS names some; all take hours.
paper: setup
	@scripts/system-packages $(NS3)
	$(BIN)/python benchmarks/paper.py $(ARGS)

soak: setup
	$(BIN)/wiresum soak --switch $(SWITCH) $(ARGS)

setup:
	@scripts/system-packages
	@$(MAKE) --no-print-directory --silent $(BUILT)

# Apart from setup, since it takes gigabytes. The tests that need it skip without it.
torch: setup
	@$(BIN)/pip install --quiet torch==2.13.0

$(BIN)/pip:
	@echo "Making .venv"
	"$$(scripts/system-packages --python)" -m venv .venv

# Without build isolation, so that build/ is kept and only what changed is compiled again.
$(BUILT): $(BIN)/pip pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Installing Python packages and compiling the native parts; the first time takes minutes"
	$(BIN)/pip install --quiet scikit-build-core nanobind ninja
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --no-build-isolation \
	    --config-settings=build-dir=build \
	    --config-settings=cmake.define.WIRESUM_WERROR=$(if $(CI),ON,OFF) --editable ".[dev]"
	touch $@

lint: lint-python lint-cpp

# mypy learns the native modules' types from stubs, which nanobind writes from the modules.
STUBS := hostlib/wiresum/_engine.pyi softswitch/wiresum_softswitch/_runtime.pyi \
    lab/wiresum_lab/_cables.pyi lab/wiresum_lab/_simulator.pyi

$(STUBS): %.pyi: $(BUILT)
	$(BIN)/python -m nanobind.stubgen --quiet --module $(notdir $(*D)).$(*F) --output-file $@

lint-python: setup
	@$(MAKE) --no-print-directory --silent $(STUBS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The build compiles a folder at a time, so the flags of each file come from another configuration.
lint-cpp: setup
	@scripts/system-packages clang-tidy $(NS3)
	cmake -S . -B build/tidy -C build/CMakeInit.txt -DCMAKE_UNITY_BUILD=OFF -DWIRESUM_WERROR=ON \
	    -DCMAKE_BUILD_TYPE=Release > /dev/null
	printf '%s\n' $(filter %.cpp,$(NATIVE)) | xargs -P "$$(nproc)" -n 1 \
	    clang-tidy -p build/tidy --quiet
	clang-tidy --quiet lab/wiresum_lab/sim/native/*.cpp benchmarks/native/*.cpp -- \
	    -std=c++17 -Wall -Wextra -Werror

# These need p4c, and that `make setup` has run.
p4 p4-variant:
	$(BIN)/python p4src/compile.py $@

# Needs BMv2.
traces: setup
	$(BIN)/python -m tests.p4src.record tests/p4src/traces

include tests/checks.mk

clean:
	rm -rf .venv build $(STUBS)

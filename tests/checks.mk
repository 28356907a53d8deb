# The checks that need builds of their own. The Makefile includes this.

.PHONY: sanitize sanitize-address sanitize-thread fuzz installed manual frameworks torch-versions

# The engine, the switch runtime and the translated program under ASan and UBSan, and the engine's
# threads under TSan. Python is not built with them, so their libraries are preloaded. That makes
# it so slow that the tests which import torch or compile with Numba are left out.
sanitize: sanitize-address sanitize-thread

SANITIZERS_address := address,undefined
SANITIZERS_thread := thread
PRELOADED = LD_PRELOAD="$$(c++ -print-file-name=$(1)) $$(c++ -print-file-name=libstdc++.so)"
SANITIZED_TESTS = -m pytest -n 2 --dist loadgroup -p no:cacheprovider --capture=sys --timeout 900 \
    -k "not (torch or numba or game_of_life or bmv2 or removing)" $(ARGS)
THREADED := $(patsubst %,tests/hostlib/test_%.py,arena communicator detector transfers queues queue_errors traces)
THREADED += tests/gpu/test_ordering.py tests/gpu/test_queues.py

UNDER_ASAN = scripts/without-reports build/address/reports env $(call PRELOADED,libasan.so) \
    CXX="c++ -fsanitize=$(SANITIZERS_address) -fno-sanitize-recover=all" build/address/venv/bin/python

# The P4 program is compiled first, since that takes longer here than a controller waits for a switch.
# The longest tests come next, so that neither worker is left with one at the end.
sanitize-address: build/address/installed
	$(UNDER_ASAN) -c 'import tests.embedded; tests.embedded.compiled()'
	$(UNDER_ASAN) $(SANITIZED_TESTS) \
	    tests/fabric/test_sums.py::test_the_bits_are_the_same_under_faults_and_traffic \
	    $(patsubst %,tests/hostlib/test_%.py,protocol damage faint_sums numerics) $(THREADED) \
	    tests/hostlib/test_reducer_choice.py tests/hostlib/test_reducers.py \
	    tests/softswitch/test_batches.py tests/fuzz tests/p4src/test_traces.py \
	    tests/p4runtime/test_entities.py

# An older TSan cannot start where addresses are as random as a newer kernel makes them.
sanitize-thread: build/thread/installed
	scripts/without-reports build/thread/reports setarch -R env $(call PRELOADED,libtsan.so) \
	    CXX="c++ -fsanitize=$(SANITIZERS_thread)" \
	    build/thread/venv/bin/python $(SANITIZED_TESTS) $(THREADED)

# An environment that has its own wiresum, and takes all else from .venv.
build/address/installed build/thread/installed: build/%/installed: $(BUILT)
	$(BIN)/python -m venv --without-pip build/$*/venv
	$(BIN)/python -c 'import site; print(*site.getsitepackages())' \
	    > "$$(echo build/$*/venv/lib/*/site-packages)/rest.pth"
	PATH="$(CURDIR)/$(BIN):$$PATH" build/$*/venv/bin/python -m pip install --quiet \
	    --no-build-isolation --no-deps --ignore-installed --config-settings=build-dir=build/$*/cmake \
	    --config-settings=cmake.define.WIRESUM_SANITIZE=$(SANITIZERS_$*) \
	    --config-settings=install.strip=false --editable .
	touch $@

# The parsers in Python with Hypothesis, and the engine's with libFuzzer, for FUZZ_SECONDS each.
# An input that fails is left in build/fuzz. Once mended, it belongs in tests/fuzz/found.
FUZZ_SECONDS ?= 30
FUZZERS := $(basename $(notdir $(wildcard tests/fuzz/*.cpp)))
FUZZED := $(filter-out hostlib/engine/python/%,$(wildcard hostlib/engine/*/*.cpp))
FUZZ_CXX := clang++ -std=c++17 -O1 -g1 $(ENGINE_INCLUDES) \
    -Isoftswitch/wiresum_softswitch/compiler/include -fno-sanitize-recover=all \
    -fsanitize=fuzzer,address,undefined

fuzz: setup
	@scripts/system-packages clang++:clang libclang-rt-dev
	@$(MAKE) --no-print-directory -j "$$(nproc)" $(FUZZERS:%=fuzz-%)
	$(BIN)/pytest -n 2 --hypothesis-profile fuzz --timeout 900 tests/fuzz

fuzz-%: build/fuzz/%
	mkdir -p $<-corpus
	$< -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -verbosity=0 -print_funcs=0 -print_final_stats=1 \
	    -artifact_prefix=$<- $<-corpus $(wildcard tests/fuzz/found/$*)

$(FUZZERS:%=build/fuzz/%): build/fuzz/%: tests/fuzz/%.cpp $(FUZZED:hostlib/engine/%.cpp=build/fuzz/%.o)
	$(FUZZ_CXX) -Wall -Wextra -Werror $^ -o $@

build/fuzz/%.o: hostlib/engine/%.cpp $(wildcard hostlib/engine/*/*.hpp)
	@mkdir -p $(@D)
	$(FUZZ_CXX) -c $< -o $@

# Builds the source archive and the wheel, and uses them outside the clone. PYTHON picks another one.
installed: setup
	@scripts/system-packages git qemu-x86_64:qemu-user $(NS3)
	$(BIN)/pytest tests/installed $(ARGS)

# Every command and program in the README and docs/.
manual: setup
	$(BIN)/pytest tests/manual $(ARGS)

# The recipes for Lightning, transformers' Trainer and accelerate, under torchrun and on a fabric.
frameworks: torch
	$(BIN)/pip install --quiet lightning transformers accelerate
	$(BIN)/pytest tests/frameworks $(ARGS)

# The backend's tests on the oldest and the newest torch. Each gets an environment of its own,
# of several GB, that takes all else from .venv.
TORCH_VERSIONS ?= 2.11.0 2.14.1
TORCH_ENVIRONMENTS ?= build/torch

torch-versions: $(TORCH_VERSIONS:%=torch-version-%)

.PRECIOUS: $(TORCH_ENVIRONMENTS)/%/ready
torch-version-%: setup $(TORCH_ENVIRONMENTS)/%/ready
	$(TORCH_ENVIRONMENTS)/$*/bin/python -m pytest tests/torch_backend $(ARGS)

$(TORCH_ENVIRONMENTS)/%/ready: | setup
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==$*
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
	    > "$$(echo $(@D)/lib/*/site-packages)/rest.pth"
	touch $@

# Every target installs what it lacks: Debian or Ubuntu packages, and Python packages in .venv.
#
#   make demo     run an int4 decoder, check it and time it
#   make test     run the C++ and Python tests (PYTEST_ARGS="-k name" narrows the latter)
#   make fuzz     check many random programs and schedules (EXAMPLES=n for each of JOBS=n seeds; SEED=n repeats a run)
#                 or, with SCHEDULES=n, only schedules of small programs, which is quicker
#   make sanitize run the C++ tests, the simulator's and a few random programs under ASan and UBSan
#   make lint     check format, types and C++ habits; `make format` mends the format
#   make bench    time the benchmarks (BENCH_ARGS="--help" lists the options)
#   make docs     build the manual in build/site, and fail on a broken link
#   make wheel    build a self-contained wheel in dist/
#   make install  install the C and C++ libraries, their headers and a CMake package (PREFIX=/usr/local)

VENV := .venv
BIN := $(VENV)/bin
BUILD := build/dev
SANITIZED := build/sanitize
export PATH := $(CURDIR)/$(BIN):$(PATH)
# CMake and scikit-build-core call one compiler by different names, which ccache takes for two compilers.
ifeq ($(origin CXX),default)
export CXX := c++
endif

BUILD_PACKAGES := g++ ninja-build ccache llvm-19-dev libzstd-dev zlib1g-dev libsleef-dev libfmt-dev \
                  nlohmann-json3-dev libgtest-dev python3-dev python3-venv \
                  glslang-dev glslang-tools spirv-tools libvulkan-dev opencl-c-headers
# OpenCL and Vulkan drivers for the CPU, their checkers, the compiler of the Metal shim, and an Arm emulator.
TEST_PACKAGES := ocl-icd-libopencl1 pocl-opencl-icd oclgrind mesa-vulkan-drivers vulkan-validationlayers clang-19 \
                 lld-19 qemu-user
CPP_FILES = $(shell find src include examples python/bindings tests/cpp -name '*.[ch]pp' -o -name '*.[ch]')

.PHONY: build demo test fuzz sanitize lint format bench docs wheel install clean
.PHONY: build-packages test-packages lint-packages sanitize-packages

build: $(BUILD)/.configured | build-packages
	$(BIN)/cmake --build --preset dev --parallel $$(nproc)

demo: build
	$(BIN)/python -m treadle.demo

test: build test-packages
	$(BUILD)/tests/cpp/treadle_tests --gtest_brief=1
	$(BIN)/python -m pytest -q -n $$(nproc) --dist worksteal $(PYTEST_ARGS)

fuzz: SEED := $(shell date +%s)
fuzz: EXAMPLES := 5000
fuzz: JOBS := 1
fuzz: WITHOUT_NVRTC := TREADLE_TEST_TARGETS=llvm,cuda TREADLE_SIMULATE=cuda TREADLE_NVRTC_DIR=/nonexistent
fuzz: SIZE = $(if $(SCHEDULES),SCHEDULES=$(SCHEDULES),EXAMPLES=$(EXAMPLES))
fuzz: build test-packages
	@echo "To repeat this run: make fuzz SEED=$(SEED) $(SIZE) JOBS=$(JOBS)"
	seq $(SEED) $$(($(SEED) + $(JOBS) - 1)) | xargs -P $(JOBS) -I {} \
	    env TREADLE_FUZZ_SEED={} TREADLE_FUZZ_$(SIZE) $(if $(SCHEDULES),$(WITHOUT_NVRTC)) \
	    $(BIN)/python -m pytest -q -s tests/python/test_random.py -k $(if $(SCHEDULES),step,programs) $(PYTEST_ARGS)

# LLVM's libraries are not instrumented, so memory that its headers poisoned would stay poisoned. Python frees
# little at exit, and must be given the sanitizer's runtime first. It imports a copy of the package. The tests that are
# left out take minutes in this build, as do the GPU rules on random programs.
sanitize: export ASAN_OPTIONS := allow_user_poisoning=0:allocator_may_return_null=1
sanitize: export UBSAN_OPTIONS := print_stacktrace=1
sanitize: EXAMPLES := 20
sanitize: SANITIZED_PYTEST = LD_PRELOAD="$$(clang++-19 -print-file-name=libclang_rt.asan-$$(uname -m).so)" \
    ASAN_OPTIONS=$$ASAN_OPTIONS:detect_leaks=0 PYTHONPATH=$(CURDIR)/$(SANITIZED) TREADLE_SIMULATE=cuda \
    $(BIN)/python -m pytest -q --capture=sys $(PYTEST_ARGS)
sanitize: $(SANITIZED)/.configured
	$(BIN)/cmake --build --preset sanitize --parallel $$(nproc)
	$(SANITIZED)/tests/cpp/treadle_tests --gtest_brief=1
	rm -rf $(SANITIZED)/treadle
	tar -C python -c --exclude=__pycache__ --exclude='_core.*' --exclude=treadle/lib treadle | tar -C $(SANITIZED) -x
	cp $(SANITIZED)/module/_core.*.so $(SANITIZED)/treadle
	TREADLE_TEST_TARGETS=llvm,cuda TREADLE_FUZZ_SCHEDULES=60 $(SANITIZED_PYTEST) tests/python/test_simulat*.py \
	    tests/python/test_random.py -k 'pipeline or not (test_random or has_not_started and True)'
	TREADLE_TEST_TARGETS=llvm TREADLE_FUZZ_EXAMPLES=$(EXAMPLES) $(SANITIZED_PYTEST) tests/python/test_random.py -k programs

lint: build lint-packages
	clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py $(BUILD)

format: $(VENV)/.installed lint-packages
	clang-format-19 -i $(CPP_FILES)
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

bench: build
	$(BIN)/python -m treadle._bench --out build/bench $(BENCH_ARGS)

docs: build
	$(BIN)/mkdocs build --strict

# auditwheel copies in the shared libraries that other machines may lack.
wheel: $(VENV)/.installed | build-packages
	rm -rf build/bare-wheel dist
	CMAKE_BUILD_PARALLEL_LEVEL=$$(nproc) $(BIN)/pip wheel --no-build-isolation --no-deps --wheel-dir build/bare-wheel .
	$(BIN)/auditwheel repair --wheel-dir dist build/bare-wheel/*.whl

install: PREFIX := /usr/local
install: build
	$(BIN)/cmake --install $(BUILD) --prefix "$(PREFIX)" --strip

clean:
	rm -rf build dist python/treadle/_core.* python/treadle/include python/treadle/lib

build-packages:
	@scripts/install-packages $(BUILD_PACKAGES)

test-packages:
	@scripts/install-packages $(TEST_PACKAGES)

lint-packages:
	@scripts/install-packages clang-format-19 clang-tidy-22 || scripts/install-packages clang-format-19 clang-tidy-19

sanitize-packages:
	@scripts/install-packages clang-19 libclang-rt-19-dev

$(VENV)/.installed: pyproject.toml scripts/make-venv | build-packages
	scripts/make-venv $(VENV)
	touch $@

$(BUILD)/.configured: $(VENV)/.installed CMakePresets.json
	rm -f python/treadle/_core.*
	$(BIN)/cmake --preset dev --fresh -DPython_EXECUTABLE="$$PWD/$(BIN)/python"
	touch $@

$(SANITIZED)/.configured: $(VENV)/.installed CMakePresets.json | build-packages sanitize-packages
	$(BIN)/cmake --preset sanitize --fresh -DPython_EXECUTABLE="$$PWD/$(BIN)/python"
	touch $@

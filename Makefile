.PHONY: test e2e live-test fault-test fresh-test fuzz bench lint images kind dist crds wasm

# No cluster and no root.
test:
	cargo test --locked --workspace
	cargo run --locked --example advisor

# Starts a real cluster on this machine. Needs root on Debian 12, and micromamba.
e2e:
	tests/e2e/run

# The behaviour table on the real VM services. It costs money. docs/vm.md names the keys that it needs.
live-test:
	tests/e2e/live

# The long form of the fault and flood tests in `make e2e`.
fault-test:
	FAULT_RUNS=300 FLOOD_RUNS=2000 tests/e2e/run -s -k "no_fault or a_flood_from"

# The docs' build and install commands, the Dockerfile from source and the packaged chart, from a fresh clone.
fresh-test:
	tests/fresh-clone

fuzz:
	tests/fuzz/run

bench:
	tests/bench/run

lint:
	scripts/lint

# BUILD_FLAGS go to `docker build`.
images:
	scripts/build-images $(BUILD_FLAGS)

kind:
	scripts/kind

dist:
	scripts/dist

crds:
	REWRITE_CRDS=1 cargo test --workspace --test crds

wasm:
	scripts/build-wasm

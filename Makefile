.PHONY: test e2e bench lint images kind dist crds wasm

# No cluster and no root.
test:
	cargo test --locked --workspace
	cargo run --locked --example advisor

# Starts a real cluster on this machine. Needs root on Debian 12, and micromamba.
e2e:
	tests/e2e/run

bench:
	tests/bench/run

lint:
	scripts/lint

images:
	scripts/build-images

kind:
	scripts/kind

dist:
	scripts/dist

crds:
	REWRITE_CRDS=1 cargo test --workspace --test crds

wasm:
	scripts/build-wasm

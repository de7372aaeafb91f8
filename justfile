# Run these through ./dev, which installs `just` itself if it is missing.

export PATH := justfile_directory() / "target/tools/bin:" + env_var("PATH")

[private]
default:
    @just --list --unsorted

# Install the tools and build the example bundles
setup: tools bundles

# Install what is missing under target/tools
tools:
    @scripts/tools

# Build the example bundles
bundles:
    @scripts/tools languages
    CARGO_TARGET_DIR="$PWD/target/bundles" bundles/rust/setup --debug
    bundles/go/setup
    bundles/python/setup
    bundles/node/setup

# Build target/release/mesh-tools
build:
    cargo build --release --locked --bin mesh-tools

# Build the Debian package into target/debian
deb profile="release":
    @scripts/tools packaging
    cargo build --profile {{ profile }} --locked --bin mesh-tools
    scripts/deb {{ profile }}

# Build the release archive, with nats-server in it, into target/dist
dist: build
    @scripts/tools languages bus
    python3 scripts/dist.py target/release/mesh-tools target/tools/bin/nats-server target/dist

# Print the figures of docs/performance.md; arguments pick parts
[positional-arguments]
bench *parts: bundles
    @scripts/tools bus
    cargo build --release --locked -p mesh-tools -p mesh-bench -p mesh-process --bins --example keeper_cost
    target/release/mesh-bench "$@"
    [ $# -gt 0 ] || target/release/examples/keeper_cost

# Run every linter
lint: setup
    scripts/lint

# Run the linters and all tests; arguments go to `cargo test`
[positional-arguments]
test *args: lint
    cargo test --workspace --locked "$@"

# Run each release beside today's build; `record RELEASE` writes its fixtures
[positional-arguments]
compat *args:
    @scripts/tools bus
    scripts/compat "$@"

# Show the example bundles at work on a private bus; `demo team` shows three callers with tokens
demo which="bundles":
    @scripts/tools languages bus
    {{ if which == "team" { "scripts/tools servers" } else if which == "bundles" { "just bundles" } else { error("the demos are bundles and team") } }}
    cargo build --locked --bin mesh-tools
    scripts/demo{{ if which == "team" { "-team" } else { "" } }}

# Run a fleet of the release build under seeded faults, and check the history
chaos faults="500" seed="1":
    @scripts/tools bus
    cargo build --release --locked --bin mesh-tools --bin mesh-chaos
    target/release/mesh-chaos target/release/mesh-tools target/chaos/{{ seed }} {{ faults }} {{ seed }}

# Fuzz each parser for this long; needs a nightly toolchain and `cargo install cargo-fuzz`
fuzz seconds="40":
    for target in $(cargo fuzz list); do mkdir -p "fuzz/corpus/$target" && \
        cargo +nightly fuzz run --sanitizer none "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" \
        -- -max_total_time={{ seconds }} || exit; done

mod access;
mod canaries;
mod dns;
mod fleet;
mod guard;
mod mapper;
mod marks;
mod overlay;
mod paths;
mod playlists;
mod rules;
mod sheets;
mod summaries;
mod trees;
mod urls;
mod zone_text;

use proptest::test_runner::{Config, RngSeed};

/// The same inputs on every run.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}

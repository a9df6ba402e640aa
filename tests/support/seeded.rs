use proptest::test_runner::{Config, RngSeed};

/// Returns a config with a fixed seed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the case count and seed.
pub fn build_seeded_config() -> Config {
    let config = Config::default();
    let rng_seed = if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    Config { rng_seed, failure_persistence: None, ..config }
}

/// Limits a slow test to `cases` cases, unless `PROPTEST_CASES` is set.
#[allow(dead_code)]
pub fn build_config_with_cases(cases: u32) -> Config {
    if std::env::var_os("PROPTEST_CASES").is_some() {
        build_seeded_config()
    } else {
        Config { cases, ..build_seeded_config() }
    }
}

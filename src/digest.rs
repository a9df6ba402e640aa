//! A 64-bit hash of a string. It is persisted, so it must be stable across releases.

pub fn compute_digest(text: &str) -> String {
    format!("{:016x}", hash_text(text))
}

pub fn hash_text(text: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text.as_bytes())
}

/// Identifies a message to the model. A host may trim it before logging it.
pub fn hash_message(text: &str) -> u64 {
    hash_text(text.trim())
}

#[cfg(test)]
mod tests {
    /// The expected value is the published XXH3 test vector for empty input.
    #[test]
    fn digest_matches_xxh3_test_vector() {
        assert_eq!(super::compute_digest(""), "2d06800538d394c2");
    }
}

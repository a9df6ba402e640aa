//! A local marketplace that lists the token-aware plugins, for hosts that install plugins from one.

use serde_json::json;

use super::format_json;

/// The main plugin's name, in a marketplace of the same name.
pub const PLUGIN_ID: &str = "token-aware@token-aware";

pub const RECEIPT_FILE_NAME: &str = ".installed.json";

/// Returns the path and contents of the marketplace manifest. `plugins` are (name, directory) pairs.
pub fn build_manifest(plugins: &[(&str, &str)]) -> (String, String) {
    let manifest = json!({
        "name": "token-aware",
        "description": env!("CARGO_PKG_DESCRIPTION"),
        "owner": { "name": "token-aware" },
        "plugins": Vec::from_iter(plugins.iter().map(|(name, directory)| json!({ "name": name, "source": directory }))),
    });
    (".claude-plugin/marketplace.json".into(), format_json(manifest))
}

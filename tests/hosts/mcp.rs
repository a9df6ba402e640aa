use serde_json::json;

use crate::home::{Home, REPOSITORY_ROOT, assert_contains};

#[test]
#[ignore = "needs the official MCP client: run scripts/test"]
fn client_without_readings_lists_both_tools_and_gets_no_estimate() {
    let home = Home::new();
    let results = home
        .run_program(which::which("node").unwrap(), &[&format!("{REPOSITORY_ROOT}/tests/hosts/mcp-client.mjs")], "")
        .parse_json();
    for (index, name) in ["token_status", "token_watch"].into_iter().enumerate() {
        assert_eq!(
            (&results["tools"][index]["name"], &results["tools"][index]["_meta"]),
            (&json!(name), &json!({ "anthropic/alwaysLoad": true }))
        );
    }
    assert_eq!(results["status"]["content"][0]["text"], "Context usage is not available yet");
    for (call, text) in [("watch", "No watch was started"), ("refused", "percent `150` is outside 0 to 100")] {
        assert_eq!(results[call]["isError"], true);
        assert_contains(results[call]["content"][0]["text"].as_str().unwrap(), text);
    }
    assert!(!home.get_path(".local").exists());
}

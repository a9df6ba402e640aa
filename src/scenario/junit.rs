//! Renders scenario results as JUnit XML for CI services.

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::ScenarioResult;

/// `format_failures` builds the failure description of a result.
pub fn render_junit_xml(
    results: &[ScenarioResult],
    format_failures: impl Fn(&ScenarioResult) -> String,
) -> Result<String> {
    let mut report = Report::new("token-aware");
    for file_results in results.chunk_by(|a, b| a.file == b.file) {
        let mut suite = TestSuite::new(&file_results[0].file);
        for result in file_results {
            let mut status = TestCaseStatus::success();
            if !result.passed {
                status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_description(format_failures(result));
            }
            let mut case =
                TestCase::new(if result.scenario.is_empty() { &result.file } else { &result.scenario }, status);
            case.set_classname(&result.file);
            suite.add_test_case(case);
        }
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?)
}

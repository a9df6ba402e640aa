//! Benchmarks of the policy authoring commands.

use crate::harness::{compare_cases, create_case};
use crate::home::{Home, TOKEN_AWARE};
use crate::hooks::write_transcript;

pub fn run_benchmarks() {
    let home = Home::new();
    home.run_cli(&["policy", "init", "team.rhai"]).expect_success();
    let starter = home.read_file("app/team.test.toml");
    let (header, scenario) = starter.split_once('\n').unwrap();
    home.write_file("app/many.test.toml", format!("{header}{}", scenario.repeat(1_000)));
    let build_command = |arguments: &[&str]| (home.build_command(TOKEN_AWARE, arguments), String::new());
    let cases = vec![
        create_case("test, 1 scenario", || build_command(&["test", "team.test.toml"])),
        create_case("test, 1,000 scenarios", || build_command(&["test", "many.test.toml"])),
        create_case("policy check", || build_command(&["policy", "check", "team.rhai"])),
        create_case("demo", || build_command(&["demo"])),
    ];
    compare_cases("Authoring", 9, cases);

    for megabytes in [1, 1_000] {
        let log = write_transcript(&home, megabytes);
        let cases = vec![
            create_case("cat", || (home.build_command(home.get_path("bin/cat"), &[&log]), String::new())),
            create_case("replay --svg", || build_command(&["replay", &log, "--svg", "out.svg"])),
        ];
        compare_cases(&format!("A recording of {megabytes} MB"), 3, cases);
    }
}

//! Times commands in interleaved rounds, so that variation in system load affects all of them equally.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wait4::Wait4;

/// A name and an untimed setup function, which returns the command and its standard input for one run.
pub type BenchCase<'a> = (&'a str, Box<dyn FnMut() -> (Command, String) + 'a>);

pub fn create_case<'a>(name: &'a str, prepare: impl FnMut() -> (Command, String) + 'a) -> BenchCase<'a> {
    (name, Box::new(prepare))
}

/// Prints each case's median time, its ratio to the first case's, and its peak memory.
pub fn compare_cases(title: &str, round_count: usize, mut cases: Vec<BenchCase<'_>>) {
    let mut results = vec![(Vec::new(), 0); cases.len()];
    for _ in 0..=round_count {
        for ((_, prepare), (times, memory)) in cases.iter_mut().zip(&mut results) {
            let (time, bytes) = measure_command(prepare());
            times.push(time);
            *memory = bytes.max(*memory);
        }
    }
    // The first round is a warm-up and is discarded.
    let medians: Vec<f64> = results.iter_mut().map(|(times, _)| compute_median_ms(&mut times[1..])).collect();
    println!("\n{title} (median of {round_count})");
    for (((name, _), (_, memory)), time) in cases.iter().zip(&results).zip(&medians) {
        let ratio = time / medians[0];
        let ratio = if ratio < 0.5 { format!("1/{:.1}", 1.0 / ratio) } else { format!("x{ratio:.2}") };
        println!("  {name:<48} {time:>9.2} ms {ratio:>8} {:>7.1} MB", *memory as f64 / 1e6);
    }
}

pub fn measure_command((mut command, input): (Command, String)) -> (Duration, u64) {
    let started = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let usage = child.wait4().unwrap();
    assert!(usage.status.success(), "{command:?}");
    (started.elapsed(), usage.rusage.maxrss)
}

/// Sorts `times` and returns the median in milliseconds.
pub fn compute_median_ms(times: &mut [Duration]) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}
